package container

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// Environment is called inside a container, and returns the job's variables there.
// Job has those that it would have outside, and image those that the container started
// with. The image's win, but for the ones that the user has named for this job.
func Environment(job, image environ.Env, named []string, dir string, sharesHome bool) environ.Env {
	env := maps.Clone(job)
	maps.DeleteFunc(env, func(name, _ string) bool { return environ.OfSoftware(name) })
	for name, value := range image {
		// The host knows best which GPUs the job was given.
		if _, set := job[name]; !set || !environ.OfHost(name) {
			env[name] = value
		}
	}
	if path := append(inside(dir, job["PYTHONPATH"]), filepath.SplitList(image["PYTHONPATH"])...); len(path) > 0 {
		env["PYTHONPATH"] = strings.Join(path, ":")
	}
	if sharesHome {
		env.Default("PYTHONNOUSERSITE=1") // or packages in ~/.local would hide the image's
	} else if unix.Access(env["HOME"], unix.W_OK) != nil {
		env["HOME"] = "/tmp" // Docker gives "/" to a user that the image does not know
	}
	if !lookup.IsDir(env["TMPDIR"]) {
		env.Remove("TMPDIR")
	}
	env.Take(job, named...)
	return env
}

// inside returns the entries of a search path that lie in dir, and so are the user's own code.
func inside(dir, path string) []string {
	return slices.DeleteFunc(filepath.SplitList(path), func(entry string) bool {
		return entry == "" || strings.Contains(entry, "/site-packages") ||
			filepath.IsAbs(entry) && !strings.HasPrefix(entry+"/", dir+"/")
	})
}
