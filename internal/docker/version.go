package docker

import (
	"context"
	"fmt"
	"net/http"
)

// newestMinor makes 1.54 the newest API version whose answers this package is known to read.
const newestMinor = 54

// negotiate returns the API version to use. No fixed one would do: Docker 20.10
// ends at 1.41, and Docker 29.0 begins at 1.44.
func (e *Engine) negotiate(ctx context.Context) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.version != "" {
		return e.version, nil
	}
	// This is the one path that Docker's own client sends without a version.
	offered, err := e.ping(ctx, "/_ping")
	if err != nil {
		return "", err
	}
	var major, minor uint
	if _, err := fmt.Sscanf(offered, "%d.%d", &major, &minor); err != nil {
		return "", fmt.Errorf("the Docker engine gave %.20q as its API version", offered)
	}
	e.version = fmt.Sprintf("%d.%d", major, minor)
	if major > 1 || minor > newestMinor {
		// If it has dropped the known version, its own is the only hope.
		known := fmt.Sprintf("1.%d", newestMinor)
		if _, err := e.ping(ctx, "/v"+known+"/_ping"); err == nil {
			e.version = known
		}
	}
	return e.version, nil
}

// ping returns the engine's newest API version.
func (e *Engine) ping(ctx context.Context, path string) (string, error) {
	answer, err := e.send(ctx, http.MethodGet, path)
	if err != nil {
		return "", err
	}
	return answer.Header.Get("Api-Version"), answer.Body.Close()
}
