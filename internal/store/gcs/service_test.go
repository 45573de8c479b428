package gcs

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

var testLocation = store.Location{Scheme: "gs", Bucket: gcstest.Bucket, Prefix: "run/"}

// serve starts a modelled service, and makes it the only one that a client can reach.
func serve(t *testing.T, service gcstest.Options, opts store.Options) (*gcstest.Server, store.Store) {
	server := gcstest.Start(t, service)
	t.Setenv("GCE_METADATA_HOST", server.Host)
	t.Setenv(EmulatorEnv, server.Host)
	client, err := Open(testLocation, opts)
	if err != nil {
		t.Fatal(err)
	}
	return server, client
}

func create(ctx context.Context, in store.Store, name string) error {
	return in.Create(ctx, store.Describe(name, nil), strings.NewReader(""))
}

func TestAMissingChecksumIsNotAZeroOne(t *testing.T) {
	for _, withheld := range []bool{false, true} {
		server, client := serve(t, gcstest.Options{NoListedChecksums: withheld}, store.Options{})
		server.Put("run/empty", nil)
		var got store.Object
		if err := client.List(t.Context(), "", func(o store.Object) { got = o }); err != nil || got != (store.Object{Name: "empty", NoCRC: withheld}) {
			t.Errorf("withheld %v: %+v, %v", withheld, got, err)
		}
	}
}

func TestWritesPastTheBucketsRateAreRefused(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	_, client := serve(t, gcstest.Options{WritesPerSecond: 2}, store.Options{OnFault: cancel})
	for i := 0; i < 1000 && ctx.Err() == nil; i++ {
		_ = create(ctx, client, fmt.Sprint(i))
	}
	if fault := fmt.Sprint(context.Cause(ctx)); !strings.Contains(fault, "429") {
		t.Errorf("the first fault: %s", fault)
	}
}
