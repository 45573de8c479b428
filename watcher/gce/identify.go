package gce

import (
	"context"
	"strings"
	"time"

	"spot-agent/event"
)

// Identify asks once which VM this is, and leaves empty what the server does not give in 2 s.
func Identify(ctx context.Context) (instance event.Instance) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	client := NewClient(nil)
	defer client.Reconnect()
	for key, field := range map[string]*string{Name: &instance.Name, Zone: &instance.Zone, ID: &instance.ID} {
		reply, _ := client.Get(ctx, key)
		*field = reply.Value
	}
	SplitZone(&instance)
	return instance
}

// SplitZone turns the server's "projects/NUMBER/zones/ZONE" into a project and a zone.
func SplitZone(instance *event.Instance) {
	if project, zone, found := strings.Cut(strings.TrimPrefix(instance.Zone, "projects/"), "/zones/"); found {
		instance.Project, instance.Zone = project, zone
	}
}
