package kube

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"spot-agent/internal/async"
)

const s = time.Second

// scenario runs on a virtual clock, with timeLeft until the deadline.
func scenario(t *testing.T, timeLeft time.Duration, run func(*testing.T, *fakeAPI)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { run(t, newFakeAPI(t, timeLeft)) })
}

func (f *fakeAPI) wantSummary(want string) {
	f.t.Helper()
	if got, err := f.drain(); err != nil || got != want {
		f.t.Fatalf("Drain = %q, %v; want %q", got, err, want)
	}
}

func (f *fakeAPI) wantFailure(want string) error {
	f.t.Helper()
	_, err := f.drain()
	if err == nil || err.Error() != want {
		f.t.Fatalf("Drain's error = %v; want %q", err, want)
	}
	return err
}

func (f *fakeAPI) wantStopped(p *fakePod, how string, at, grace time.Duration) {
	f.t.Helper()
	f.locked(func() {
		if p.stoppedBy != how || p.stoppedAt != at || p.grace != grace {
			f.t.Errorf("%s stopped by %q at %v with grace %v; want %q at %v with %v", p, p.stoppedBy, p.stoppedAt, p.grace, how, at, grace)
		}
	})
}

func TestGraceIsThePodsOwnCutToTheTimeLeft(t *testing.T) {
	for _, c := range []struct {
		timeLeft time.Duration
		own      int64
		want     time.Duration
	}{
		{25 * s, 10, 10 * s},
		{25 * s, 30, 24 * s},
		{145 * s, 30, 30 * s},
		{145 * s, 600, 144 * s},
		{25 * s, 0, 0},
		{25 * s, -5, 1 * s},
		{25 * s, math.MaxInt64, 24 * s},
		{s / 2, 30, 1 * s},
	} {
		scenario(t, c.timeLeft, func(_ *testing.T, f *fakeAPI) {
			p := f.add("web", c.own)
			f.wantSummary("1 of 1 pods gone")
			f.wantStopped(p, "eviction", 0, c.want)
		})
	}
}

func TestPodsThatStay(t *testing.T) {
	scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
		staying := []*fakePod{
			f.add("logs", 30, ownedBy("DaemonSet")),
			f.add("static", 30, func(p *fakePod) { p.Metadata.Annotations = map[string]string{"kubernetes.io/config.mirror": ""} }),
			f.add("agent", 30),
			f.add("done", 30, inPhase("Succeeded", "")),
			f.add("crashed", 30, inPhase("Failed", "")),
		}
		f.add("starting", 30, inPhase("Pending", ""))
		f.wantSummary("1 of 1 pods gone")
		for _, p := range staying {
			f.wantStopped(p, "", 0, 0)
		}
	})
}

func TestCriticalPodsGoOnceTheOthersAreGone(t *testing.T) {
	scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
		web, dns := f.add("web", 30, stopsIn(3*s)), f.add("dns", 30, critical)
		f.wantSummary("2 of 2 pods gone")
		f.wantStopped(web, "eviction", 0, 15*s)
		f.wantStopped(dns, "eviction", 3*s, 21*s)
	})
}

func TestCriticalPodsKeepTheirShare(t *testing.T) {
	scenario(t, 30*s, func(_ *testing.T, f *fakeAPI) {
		f.add("web", 30)
		dns := f.add("dns", 5, critical)
		f.fault = func(r *http.Request) (*http.Response, error) {
			if strings.Contains(r.URL.Path, "/web") {
				return status(500, "etcd is unwell"), nil
			}
			return nil, nil
		}
		err := f.wantFailure("not gone (etcd is unwell): ns/web; 1 of 2 pods gone")
		if !errors.Is(err, context.DeadlineExceeded) {
			f.t.Errorf("%v does not match the context's error", err)
		}
		f.wantStopped(dns, "eviction", 23*s, 5*s)
	})
}

func TestBudgetIsHonouredWhileThePodKeepsItsGrace(t *testing.T) {
	scenario(t, 145*s, func(t *testing.T, f *fakeAPI) {
		freed, held := f.add("freed", 30, heldUntil(40*s)), f.add("held", 30, heldUntil(never))
		slow := f.add("slow", 600, heldUntil(never))
		f.wantSummary("3 of 3 pods gone; deleted despite a disruption budget: ns/held, ns/slow")
		f.wantStopped(held, "delete", 113*s, 30*s)
		f.wantStopped(slow, "delete", 0, 144*s)
		if freed.stoppedBy != "eviction" || freed.stoppedAt > 41*s {
			t.Errorf("the freed pod was stopped by %s at %v", freed.stoppedBy, freed.stoppedAt)
		}
	})
}

func TestOtherRefusalsEndInADeletionToo(t *testing.T) {
	for _, c := range []struct {
		code          int
		message, want string
	}{
		{500, "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.", "a disruption budget"},
		{429, `admission webhook "x" denied the request`, "an admission webhook"},
		{500, `Internal error occurred: failed calling webhook "x"`, "an admission webhook"},
		{403, "no right to evict", "a refusal (no right to evict)"},
	} {
		scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
			p := f.add("web", 5)
			f.fault = func(r *http.Request) (*http.Response, error) {
				if isEviction(r) {
					return status(c.code, c.message), nil
				}
				return nil, nil
			}
			f.wantSummary("1 of 1 pods gone; deleted despite " + c.want + ": ns/web")
			f.wantStopped(p, "delete", 18*s, 5*s)
		})
	}
}

var passingFaults = map[string]func() (*http.Response, error){
	"throttled": func() (*http.Response, error) {
		response := status(429, "Too many requests, please try again later.")
		response.Header.Set("Retry-After", "10")
		return response, nil
	},
	"500":      func() (*http.Response, error) { return status(500, "etcdserver: leader changed"), nil },
	"503":      func() (*http.Response, error) { return reply(503, "<html>"), nil },
	"conflict": func() (*http.Response, error) { return status(409, "modified"), nil },
	"starting": func() (*http.Response, error) { return status(403, "forbidden"), nil },
	"refused":  func() (*http.Response, error) { return nil, syscall.ECONNREFUSED },
	"silent":   func() (*http.Response, error) { return nil, errHang },
	"not API":  func() (*http.Response, error) { return reply(200, struct{}{}), nil },
}

func TestPassingFaultsAreRetriedAndBypassNoBudget(t *testing.T) {
	for name, fault := range passingFaults {
		for _, onlyEvictions := range []bool{false, true} {
			if name == "not API" && onlyEvictions {
				continue // TestAcceptedIsNotGone
			}
			t.Run(fmt.Sprint(name, onlyEvictions), func(t *testing.T) {
				scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
					p := f.add("web", 30)
					f.fault = func(r *http.Request) (*http.Response, error) {
						if f.now() < 1500*time.Millisecond && (isEviction(r) || !onlyEvictions) {
							return fault()
						}
						return nil, nil
					}
					f.wantSummary("1 of 1 pods gone")
					if p.stoppedBy != "eviction" || p.stoppedAt > 7*s || len(f.currentNode().Spec.Taints) != 1 || len(f.events) != 1 {
						t.Errorf("stopped by %s at %v; node %+v; %d Events", p.stoppedBy, p.stoppedAt, f.currentNode().Spec, len(f.events))
					}
				})
			})
		}
	}
}

func TestAcceptedIsNotGone(t *testing.T) {
	scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
		f.add("b", 5)
		f.add("a", 5)
		f.fault = func(r *http.Request) (*http.Response, error) {
			if isEviction(r) {
				return status(201, ""), nil
			}
			return nil, nil
		}
		_ = f.wantFailure("not gone (still stopping): ns/a, ns/b; 0 of 2 pods gone")
	})
}

func TestPanicEndsOnlyTheDrain(t *testing.T) {
	scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
		f.add("web", 5)
		f.fault = func(r *http.Request) (*http.Response, error) {
			if isEviction(r) {
				panic("bug")
			}
			return nil, nil
		}
		if _, err := f.drain(); err == nil || !strings.HasPrefix(err.Error(), "panic: bug; not gone") {
			f.t.Errorf("got %v", err)
		}
	})
}

func TestServerThatNeverAnswers(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.fault = func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNREFUSED }
		_ = f.wantFailure("node n not tainted: connection refused; pods not listed: connection refused")
		if f.now() != 25*s || f.requests > 150 {
			t.Errorf("gave up at %v after %d requests", f.now(), f.requests)
		}
	})
}

func TestMissingRightsFailEarlyAndSpoilNothingElse(t *testing.T) {
	for _, c := range []struct {
		denied func(*http.Request) bool
		want   string
	}{
		{func(r *http.Request) bool { return r.Method == http.MethodPatch }, "node n not tainted: denied; 1 of 1 pods gone"},
		{func(r *http.Request) bool { return r.URL.Path == "/api/v1/pods" }, "pods not listed: denied"},
		{func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/web") }, "not gone (denied): ns/web; 0 of 1 pods gone"},
		{func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/events") }, "ok: 1 of 1 pods gone; Event not posted: denied"},
		{isWatch, "ok: 1 of 1 pods gone"},
	} {
		scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
			f.add("web", 30, stopsIn(s))
			f.fault = func(r *http.Request) (*http.Response, error) {
				if c.denied(r) {
					return status(403, "denied"), nil
				}
				return nil, nil
			}
			summary, err := f.drain()
			got := "ok: " + summary
			if err != nil {
				got = err.Error()
			}
			if got != c.want || f.now() > 7*s {
				t.Errorf("at %v: %q; want %q", f.now(), got, c.want)
			}
		})
	}
}

func TestPodBoundJustAfterTheList(t *testing.T) {
	for _, watchStalls := range []bool{false, true} {
		scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
			f.fault = func(r *http.Request) (*http.Response, error) {
				if watchStalls && isWatch(r) {
					return nil, errHang
				}
				return nil, nil
			}
			time.AfterFunc(s/2, func() { f.add("late", 30) })
			f.wantSummary("1 of 1 pods gone")
		})
	}
}

func TestControllerThatIgnoresTheTaintIsNotChasedForever(t *testing.T) {
	scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
		made := 0
		var replace func()
		replace = func() {
			made++
			f.add(fmt.Sprint("pinned-", made), 30, ownedBy("ReplicaSet"), stopsIn(400*time.Millisecond), func(p *fakePod) { p.whenGone = replace })
		}
		replace()
		_ = f.wantFailure("not gone (its controller keeps putting pods on the tainted node): ns/pinned-4; 3 of 4 pods gone")
	})
}

func TestEarlierDeadlineShortensGraceAndWaits(t *testing.T) {
	scenario(t, 145*s, func(t *testing.T, f *fakeAPI) {
		slow, held := f.add("slow", 600, stopsIn(never)), f.add("held", 10, heldUntil(never))
		time.AfterFunc(10*s-time.Millisecond, func() { f.locked(func() { f.deadline = f.start.Add(35 * s) }) })
		f.wantSummary("2 of 2 pods gone; deleted despite a disruption budget: ns/held")
		f.wantStopped(slow, "eviction", 0, 34*s)
		f.wantStopped(held, "delete", 23*s, 10*s)
	})
}

func TestPodThatWasAlreadyStopping(t *testing.T) {
	scenario(t, 125*s, func(_ *testing.T, f *fakeAPI) {
		p := f.add("old", 3600, stopsIn(never))
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(3600)), Preconditions: metav1.NewUIDPreconditions(p.Metadata.UID)}
		f.locked(func() { f.stop("old", "delete", options) }) //nolint:bodyclose // in memory
		time.Sleep(100 * s)
		f.wantSummary("1 of 1 pods gone")
		f.wantStopped(p, "delete", 0, 124*s)
	})
}

func TestProgressNamesWhatIsLeft(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.add("quick", 5)
		f.add("slow", 30, stopsIn(never))
		f.add("held", 1, heldUntil(never))
		f.add("dns", 1, critical)
		ctx, cancel := context.WithTimeout(t.Context(), 5*s)
		defer cancel()
		var last string
		_, err := f.agent("boot").Drain(ctx, f.notice("e"), func(text string) { last = text })
		want := "not gone (held by a disruption budget): ns/held; not gone (not yet evicted): ns/dns; not gone (still stopping): ns/slow; 1 of 4 pods gone"
		if last != want || err == nil || err.Error() != want {
			t.Errorf("progress %q, error %v; want %q", last, err, want)
		}
	})
}

// For random nodes, with and without faults: the result is truthful, no grace
// is above the pod's own or zero against its wish, and order and budgets hold.
func TestDrainInvariants(t *testing.T) {
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 0))
		timeLeft := time.Duration(10+random.IntN(60)) * s
		scenario(t, timeLeft, func(t *testing.T, f *fakeAPI) {
			pods := make([]*fakePod, random.IntN(8))
			for i := range pods {
				pods[i] = f.add(fmt.Sprint("p", i), random.Int64N(40), func(p *fakePod) {
					p.stopsIn = time.Duration(random.IntN(40)) * s
					p.heldUntil = time.Duration(random.IntN(2)*random.IntN(100)) * s
					if random.IntN(4) == 0 {
						critical(p)
					}
				})
			}
			faulty := seed%2 == 1
			f.fault = func(*http.Request) (*http.Response, error) {
				if faulty && random.IntN(2) == 0 {
					return passingFaults[[]string{"throttled", "500", "refused", "silent"}[random.IntN(4)]]()
				}
				return nil, nil
			}
			summary, err := f.drain()
			if err != nil {
				summary = err.Error()
			}
			check := func(holds bool, p *fakePod, what string) {
				if !holds {
					t.Errorf("seed %d, %v left: %s %s: %+v\n%s", seed, timeLeft, p, what, *p, summary)
				}
			}
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, p := range pods {
				check(p.gone || err != nil, p, "is here after a success")
				check(p.gone || strings.Contains(summary, p.String()) || strings.Contains(summary, "not listed"), p, "is not named")
				check(faulty || p.gone && err == nil, p, "is not gone though nothing failed")
				if p.stoppedBy == "" {
					continue
				}
				check(p.grace <= p.ownGrace() && (p.grace > 0 || p.ownGrace() == 0), p, "has a wrong grace")
				check(p.stoppedAt+p.grace < timeLeft || p.grace <= s, p, "has grace past the deadline")
				if p.stoppedBy == "delete" {
					check(strings.Contains(summary, "deleted despite a disruption budget"), p, "was deleted in silence")
					check(p.stoppedAt+timeNeeded(&p.pod) >= timeLeft*2/3, p, "was deleted early")
				}
				for _, other := range pods {
					before := other.critical() || other.gone && other.goneAt <= p.stoppedAt
					check(!p.critical() || before || p.stoppedAt >= timeLeft*2/3, p, "went before "+other.String())
				}
			}
		})
	}
}

// Pods that were bound together are not each other's replacements, however
// late the drain sees them or gets to them.
func TestLatePodsOfOneControllerAllGo(t *testing.T) {
	for name, c := range map[string]struct {
		class       func(*fakePod)
		watchStalls bool
	}{
		"critical":      {critical, false},
		"stalled watch": {func(*fakePod) {}, true},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 25*s, func(_ *testing.T, f *fakeAPI) {
				f.fault = func(r *http.Request) (*http.Response, error) {
					if c.watchStalls && isWatch(r) {
						return nil, errHang
					}
					return nil, nil
				}
				f.add("web", 30, stopsIn(3*s))
				time.AfterFunc(s/10, func() { f.add("late-1", 30, c.class, ownedBy("ReplicaSet")) })
				time.AfterFunc(s/5, func() { f.add("late-2", 30, c.class, ownedBy("ReplicaSet")) })
				f.wantSummary("3 of 3 pods gone")
			})
		})
	}
}

func TestPodsNameIsNoRefusal(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		p := f.add("cert-webhook", 30)
		f.fault = func(r *http.Request) (*http.Response, error) {
			if !isEviction(r) {
				return nil, nil
			}
			f.fault = nil
			return status(409, `Operation cannot be fulfilled on pods "cert-webhook": the object has been modified`), nil
		}
		f.wantSummary("1 of 1 pods gone")
		if p.stoppedBy != "eviction" {
			t.Errorf("stopped by %s", p.stoppedBy)
		}
	})
}

// slowly answers the matching requests after 10 s, the default wait for a silent
// admission webhook. Like the real server, it drops those whose client has left.
type slowly struct {
	*fakeAPI
	matches func(*http.Request) bool
}

func (slow slowly) RoundTrip(r *http.Request) (*http.Response, error) {
	if slow.matches(r) {
		_ = async.Sleep(r.Context(), 10*s)
	}
	return slow.fakeAPI.RoundTrip(r)
}

func TestSlowRequestsGetThrough(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.add("a", 5)
		f.add("b", 5)
		agent := f.agent("boot-1")
		agent.transport = slowly{f, isEviction}
		if summary, err := f.drainFor(agent, f.notice("event-1")); err != nil || summary != "2 of 2 pods gone" {
			t.Errorf("Drain = %q, %v", summary, err)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		agent = f.agent("boot-2")
		agent.transport = slowly{f, func(r *http.Request) bool { return r.Method == http.MethodPatch }}
		agent.Reclaim(ctx, quietLog())
		f.wantLook(clean)
	})
}
