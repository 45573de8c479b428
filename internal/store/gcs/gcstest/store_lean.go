//go:build !tools

package gcstest

const useFake = false
