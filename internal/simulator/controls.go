package simulator

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"spot-agent/internal/gce"
	"spot-agent/internal/plain"
)

// Controls describes the routes that steer a running simulator.
const Controls = `  POST   /simulate/preempt              set instance/preempted to TRUE
  POST   /simulate/maintenance          announce that the host will terminate the VM
  POST   /simulate/migrate              announce a live migration
  POST   /simulate/stop?in=10m          announce a graceful shutdown
  POST   /simulate/spare                withdraw all of these
  POST   /simulate/fault/NAME?for=4s    misbehave: a status such as 503, reset, silent, empty,
                                        garbage, cut-off, oversized, no-etag, no-wait or none.
                                        With key=KEY, for that key alone
  PUT    /simulate/keys/KEY             set any key to the request's body
  DELETE /simulate/keys/KEY             make a key absent`

// Preempt sets instance/preempted.
func (s *Server) Preempt() { s.Set(gce.Preempted, "TRUE") }

// Terminate announces host maintenance that the VM will not survive.
func (s *Server) Terminate() { s.Set(gce.Maintenance, "TERMINATE_ON_HOST_MAINTENANCE") }

// Migrate announces a live migration.
func (s *Server) Migrate() { s.Set(gce.Maintenance, "MIGRATE_ON_HOST_MAINTENANCE") }

// Stop announces a graceful shutdown that ends after grace.
func (s *Server) Stop(grace time.Duration) {
	s.Set(gce.ShutdownDetails, fmt.Sprintf(`{"maxDuration":%d,"requestTimestamp":%q,"stopState":"PENDING_STOP","targetState":"STOPPED"}`,
		grace/time.Second, time.Now().UTC().Format(time.RFC3339)))
	s.Set(gce.ShutdownStatus, "PENDING_STOP")
}

// Spare returns every key that gives notice to idle.
func (s *Server) Spare() {
	s.Set(gce.Preempted, "FALSE")
	s.Set(gce.Maintenance, "NONE")
	s.Set(gce.ShutdownDetails, "{}")
	s.Delete(gce.ShutdownStatus)
}

func (s *Server) addControls(mux *http.ServeMux) {
	for name, action := range map[string]func(){"preempt": s.Preempt, "maintenance": s.Terminate, "migrate": s.Migrate, "spare": s.Spare} {
		mux.HandleFunc("POST /simulate/"+name, func(http.ResponseWriter, *http.Request) { action() })
	}
	mux.HandleFunc("POST /simulate/stop", func(w http.ResponseWriter, r *http.Request) {
		grace, err := plain.ParseDuration(cmp.Or(r.URL.Query().Get("in"), "10m"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.Stop(grace)
	})
	mux.HandleFunc("POST /simulate/fault/{name}", s.serveFault)
	mux.HandleFunc("PUT /simulate/keys/{key...}", func(w http.ResponseWriter, r *http.Request) { s.store(w, r, r.PathValue("key")) })
	mux.HandleFunc("DELETE /simulate/keys/{key...}", func(_ http.ResponseWriter, r *http.Request) { s.Delete(r.PathValue("key")) })
}

func (s *Server) serveFault(w http.ResponseWriter, r *http.Request) {
	fault, faultErr := ParseFault(r.PathValue("name"))
	length, lengthErr := plain.ParseDuration(cmp.Or(r.URL.Query().Get("for"), "0"))
	if err := cmp.Or(faultErr, lengthErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	key := r.URL.Query().Get("key")
	s.SetKeyFault(key, fault)
	if length > 0 {
		time.AfterFunc(length, func() {
			s.change(func() {
				if s.faults[key] == fault {
					delete(s.faults, key)
				}
			})
		})
	}
}
