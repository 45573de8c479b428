package daemon

import (
	"context"
	"net/http"
	"time"

	"spot-agent/internal/daemon/control"
)

func (a *Agent) serveControl(ctx context.Context) {
	socket, err := control.Listen(string(a.config.Load().RuntimeDir))
	if err != nil {
		a.log.WithError(err).Warn("no control socket: other commands will not find this daemon")
		return
	}
	mux := http.NewServeMux()
	control.Route(mux, control.StatusRoute, func(ctx context.Context, _ struct{}, send func(any)) error {
		a.awaitFirstLook(ctx)
		a.awaitInheritance(ctx)
		a.awaitFirstLock(ctx)
		send(a.status())
		return nil
	})
	control.Route(mux, control.RehearseRoute, a.serveRehearsal)
	control.Route(mux, control.TriggerRoute, a.serveTrigger)
	control.Route(mux, control.AbortRoute, func(_ context.Context, id string, _ func(any)) error {
		a.abortRehearsal(id)
		return nil
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: clientTimeout}
	go func() { _ = server.Serve(socket) }()
	a.tasks.Go(func() {
		<-ctx.Done()
		// Callers that waited for the handlers get their answers first.
		patience, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		defer cancel()
		_ = server.Shutdown(patience)
		_ = server.Close()
	})
}
