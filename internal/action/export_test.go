package action

import "spot-agent/internal/turns"

type Arguments = arguments

func (a arguments) Expand(turn *turns.Turn) ([]string, error) { return a.expand(turn) }

const ForkTimeout, DeathWatch = forkTimeout, deathWatch

var NamesWholeSave, CountWriters = namesWholeSave, countWriters
