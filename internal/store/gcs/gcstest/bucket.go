package gcstest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	storage "google.golang.org/api/storage/v1"
)

// describeBucket answers for the bucket and for its layout, whose fields are among the bucket's.
func (s *Server) describeBucket(w http.ResponseWriter) {
	_ = json.NewEncoder(w).Encode(storage.Bucket{
		Name:                  Bucket,
		SoftDeletePolicy:      &storage.BucketSoftDeletePolicy{RetentionDurationSeconds: int64(s.opts.SoftDelete.Seconds())},
		HierarchicalNamespace: &storage.BucketHierarchicalNamespace{Enabled: s.opts.Hierarchical},
	})
}

func foldersOf(name string) (folders []string) {
	for i, letter := range name {
		if letter == '/' {
			folders = append(folders, name[:i+1])
		}
	}
	return folders
}

func (s *Server) keepFolders(of string) {
	for _, folder := range foldersOf(of) {
		s.emptied.Store(folder, nil)
	}
}

// Folders lists the folders at and below prefix in a Hierarchical bucket, in order.
func (s *Server) Folders(prefix string) []string {
	var folders []string
	for _, name := range s.Names(prefix) {
		folders = append(folders, foldersOf(name)...)
	}
	for folder := range s.emptied.Range {
		folders = append(folders, folder.(string))
	}
	slices.Sort(folders)
	return slices.DeleteFunc(slices.Compact(folders), func(folder string) bool { return !strings.HasPrefix(folder, prefix) })
}

func (s *Server) serveFolders(w http.ResponseWriter, r *http.Request, request Request) {
	switch folders := s.Folders(request.Object); {
	case !s.opts.Hierarchical:
		Refuse(w, http.StatusConflict, "The bucket does not support hierarchical namespace.")
	case request.Op == ListFolders:
		var page storage.Folders
		first, _ := slices.BinarySearch(folders, r.URL.Query().Get("pageToken"))
		for _, folder := range folders[first:] {
			if len(page.Items) == s.opts.PageSize {
				page.NextPageToken = folder
				break
			}
			page.Items = append(page.Items, &storage.Folder{Name: folder})
		}
		_ = json.NewEncoder(w).Encode(page)
	case !slices.Contains(folders, request.Object):
		Refuse(w, http.StatusNotFound, "The folder does not exist.")
	case len(folders) > 1 || len(s.Names(request.Object)) > 0:
		Refuse(w, http.StatusConflict, "The folder you tried to delete is not empty.")
	default:
		s.emptied.Delete(request.Object)
		w.WriteHeader(http.StatusNoContent)
	}
}
