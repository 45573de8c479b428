package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// look is what a user would see of the node's marks.
func (f *fakeAPI) look() string {
	node := f.currentNode()
	_, annotated := node.Metadata.Annotations[marksAnnotation]
	return fmt.Sprint("cordoned=", node.Spec.Unschedulable, " ", node.Spec.Taints, " ", node.Metadata.Labels, " annotated=", annotated)
}

func (f *fakeAPI) wantLook(want string) {
	f.t.Helper()
	if got := f.look(); got != want {
		f.t.Errorf("at %v the node is\n%s; want\n%s", f.now(), got, want)
	}
}

const (
	clean  = "cordoned=false [] map[] annotated=false"
	marked = "cordoned=false [{spot-agent/going-down preemption NoSchedule }] map[" + loadBalancerLabel + ":true] annotated=true"
)

func TestMarksAndEvent(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		for range 2 { // as after a crash
			f.wantSummary("0 of 0 pods gone")
			f.wantLook(marked)
		}
		want := "Evicting pods for preemption; the deadline is 2000-01-01T00:00:25Z (event event-1)"
		if len(f.events) != 1 || f.events[0].Message != want || f.events[0].InvolvedObject.UID != "node-uid" {
			t.Errorf("Events: %+v", f.events)
		}
		f.agent("boot-2").Reclaim(t.Context(), quietLog())
		f.wantLook(clean)
	})
}

func TestNodeComesBackAsItWas(t *testing.T) {
	for _, before := range []string{
		`{"spec": {"unschedulable": true}}`,
		`{"spec": {"taints": [{"key": "gpu", "value": "x", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]}}`,
		`{"metadata": {"labels": {"` + loadBalancerLabel + `": ""}}}`,
		`{"metadata": {"labels": {"` + loadBalancerLabel + `": "true"}}}`,
		`{"metadata": {"labels": {"` + loadBalancerLabel + `": "False", "pool": "a"}}}`,
	} {
		scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
			f.edit(before)
			want := f.look()
			// The second preemption comes before the first one's marks are lifted.
			for _, boot := range []string{"boot-1", "boot-2"} {
				if _, err := f.drainFor(f.agent(boot), f.notice(boot)); err != nil {
					t.Fatal(err)
				}
				if node := f.currentNode(); inLoadBalancers(&node) || !slices.ContainsFunc(node.Spec.Taints, isOwnTaint) {
					t.Errorf("%s is still in service: %s", before, f.look())
				}
			}
			f.agent("boot-3").Reclaim(t.Context(), quietLog())
			f.wantLook(want)
		})
	}
}

func TestLostReplyLosesNoClaim(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.fault = func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodPatch {
				return nil, nil
			}
			f.fault = nil
			f.serve(r)
			return nil, syscall.ECONNRESET
		}
		f.wantSummary("0 of 0 pods gone")
		f.agent("boot-2").Reclaim(t.Context(), quietLog())
		f.wantLook(clean)
	})
}

func TestTaintAddedBetweenReadAndPatchSurvives(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.fault = func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPatch {
				f.fault = nil
				f.editLocked([]byte(`{"spec": {"taints": [{"key": "new", "effect": "NoSchedule"}]}}`))
			}
			return nil, nil
		}
		f.wantSummary("0 of 0 pods gone")
		f.agent("boot-2").Reclaim(t.Context(), quietLog())
		f.wantLook("cordoned=false [{new  NoSchedule }] map[] annotated=false")
	})
}

func TestRestartDuringAnEventLeavesItsMarksUntilTheyExpire(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.wantSummary("0 of 0 pods gone")
		go f.agent("boot-1").Reclaim(t.Context(), quietLog())
		synctest.Wait()
		requests := f.requests
		time.Sleep(marksOutliveDeadline)
		f.wantLook(marked)
		f.locked(func() {
			if f.requests != requests {
				t.Errorf("%d requests while waiting", f.requests-requests)
			}
		})
		time.Sleep(25 * s)
		f.wantLook(clean)
	})
}

func TestRehearsalNeverLiftsARealEventsMarks(t *testing.T) {
	for _, order := range [][]string{{"real", "rehearsal"}, {"rehearsal", "real"}} {
		scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
			agent := f.agent("boot-1")
			for _, id := range order {
				notice := f.notice(id)
				notice.Rehearsal = id == "rehearsal"
				if _, err := f.drainFor(agent, notice); err != nil {
					t.Fatal(err)
				}
			}
			for _, step := range [][2]string{{"rehearsal", marked}, {"real", clean}} {
				if err := agent.Resume(t.Context(), step[0], quietLog()); err != nil {
					t.Fatal(err)
				}
				f.wantLook(step[1])
			}
		})
	}
}

func TestReclaimOutlastsAnOutageAndThenFallsSilent(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.wantSummary("0 of 0 pods gone")
		f.fault = func(*http.Request) (*http.Response, error) {
			if f.now() < 10*time.Minute {
				return nil, syscall.ECONNREFUSED
			}
			return nil, nil
		}
		f.agent("boot-2").Reclaim(t.Context(), quietLog())
		f.wantLook(clean)

		f.requests = 0
		f.agent("boot-3").Reclaim(t.Context(), quietLog())
		if f.requests != 1 {
			t.Errorf("a start with nothing to undo made %d requests", f.requests)
		}
	})
}

func TestReclaimEndsForAnUnknownNode(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		(&Node{Name: "other", transport: f}).Reclaim(ctx, quietLog())
		if ctx.Err() != nil {
			t.Error("still asking for a node that does not exist")
		}
	})
}

// On a recreated disk, the kubeconfig may come minutes after the agent's start.
func TestReclaimWaitsForAKubeconfigThatIsSet(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for kubeconfig, want := range map[string]bool{t.TempDir() + "/absent": true, "": false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			(&Node{Name: "n", Kubeconfig: kubeconfig}).Reclaim(ctx, quietLog())
			if waited := ctx.Err() != nil; waited != want {
				t.Errorf("kubeconfig %q: still waiting after an hour: %v", kubeconfig, waited)
			}
		})
	}
}

func TestOnlyPodsFailedByAShutdownAreDeleted(t *testing.T) {
	for _, optedIn := range []bool{false, true} {
		scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
			deleted := map[*fakePod]bool{
				f.add("stopped", 30, inPhase("Failed", "Terminated")):     optedIn,
				f.add("refused", 30, inPhase("Failed", "NodeShutdown")):   optedIn,
				f.add("crashed", 30, inPhase("Failed", "")):               false,
				f.add("too-big", 30, inPhase("Failed", "Evicted")):        false,
				f.add("finished", 30, inPhase("Succeeded", "Terminated")): false,
				f.add("running", 30): false,
			}
			agent := f.agent("boot-2")
			agent.DeleteFailedPods = optedIn
			agent.Reclaim(t.Context(), quietLog())
			synctest.Wait()
			for p, want := range deleted {
				if p.gone != want {
					t.Errorf("opted in: %v; %s deleted: %v", optedIn, p, p.gone)
				}
			}
		})
	}
}

func TestOperatorsCordonDuringAnEventStays(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.wantSummary("0 of 0 pods gone")
		f.edit(`{"spec": {"unschedulable": true}}`)
		f.agent("boot-2").Reclaim(t.Context(), quietLog())
		f.wantLook("cordoned=true [] map[] annotated=false")
	})
}

func goldenMarks(t *testing.T, version int) string {
	golden, err := os.ReadFile(fmt.Sprintf("testdata/marks-v%d.json", version))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(golden))
}

func TestRecordFormat(t *testing.T) {
	scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
		f.edit(`{"metadata": {"labels": {"` + loadBalancerLabel + `": "false"}}}`)
		f.wantSummary("0 of 0 pods gone")
		if got, want := f.currentNode().Metadata.Annotations[marksAnnotation], goldenMarks(t, marksVersion); got != want {
			t.Errorf("wrote %s; want %s", got, want)
		}
	})
}

// Nodes carry the record across upgrades, so every golden file must always open.
func TestRecordsOfEveryVersionAreLifted(t *testing.T) {
	for record, want := range map[string]string{
		goldenMarks(t, 1):                "cordoned=false [] map[" + loadBalancerLabel + ":false] annotated=false",
		goldenMarks(t, 2):                "cordoned=true [] map[" + loadBalancerLabel + ":false] annotated=false",
		`{"cordon": true, "label": 1ish`: "cordoned=true [] map[" + loadBalancerLabel + ":true] annotated=false",
	} {
		for _, eventBetween := range []bool{false, true} {
			scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
				f.wantSummary("0 of 0 pods gone")
				quoted, _ := json.Marshal(record)
				f.edit(fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}, "spec": {"unschedulable": true}}`, marksAnnotation, quoted))
				if eventBetween {
					if _, err := f.drainFor(f.agent("boot-2"), f.notice("event-2")); err != nil {
						t.Fatal(err)
					}
				}
				f.agent("boot-3").Reclaim(t.Context(), quietLog())
				f.wantLook(want)
			})
		}
	}
}
