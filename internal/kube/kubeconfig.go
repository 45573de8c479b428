package kube

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"spot-agent/internal/fsutil/confine"
)

// maxKubeconfigBytes holds hundreds of clusters. It bounds the files that one names too.
const maxKubeconfigBytes = 4 << 20

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, fmt.Errorf("%w: not in a pod, and no kubeconfig is set", ErrNoCluster)
		}
		return config, err
	}
	document, err := confine.ReadDocument(kubeconfig, maxKubeconfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: kubeconfig %s does not exist", ErrNoCluster, kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config, err := parseKubeconfig(kubeconfig, document)
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("kubeconfig %s has no current-context with a server", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// parseKubeconfig leaves client-go no file to open, and no program to run for a
// user: it would do both with the agent's rights, for a server of the author's choice.
func parseKubeconfig(path string, document *confine.Document) (*rest.Config, error) {
	file, err := clientcmd.Load(document.Content)
	if err != nil {
		return nil, err
	}
	cluster, user := currentEntries(file)
	cluster.LocationOfOrigin, user.LocationOfOrigin = path, path
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	if author := document.Author(); author != "" && (user.Exec != nil || user.AuthProvider != nil) {
		return nil, fmt.Errorf("%s could have written it, and its credential plugin would run with the agent's rights; "+
			"keep it in a file and a folder that only root can change", author)
	}
	token := []byte(user.Token)
	for _, named := range []struct {
		path    *string
		content *[]byte
	}{
		{&cluster.CertificateAuthority, &cluster.CertificateAuthorityData},
		{&user.ClientCertificate, &user.ClientCertificateData},
		{&user.ClientKey, &user.ClientKeyData},
		{&user.TokenFile, &token},
	} {
		if *named.path == "" {
			continue
		}
		if *named.content, err = document.ReadNamed(*named.path, maxKubeconfigBytes); err != nil {
			return nil, err
		}
		*named.path = ""
	}
	user.Token = string(bytes.TrimSpace(token))
	return clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}

// currentEntries returns the current context's cluster and user, and drops all others from file.
func currentEntries(file *api.Config) (*api.Cluster, *api.AuthInfo) {
	current := cmp.Or(file.Contexts[file.CurrentContext], api.NewContext())
	maps.DeleteFunc(file.Clusters, func(name string, _ *api.Cluster) bool { return name != current.Cluster })
	maps.DeleteFunc(file.AuthInfos, func(name string, _ *api.AuthInfo) bool { return name != current.AuthInfo })
	return cmp.Or(file.Clusters[current.Cluster], api.NewCluster()), cmp.Or(file.AuthInfos[current.AuthInfo], api.NewAuthInfo())
}
