package container

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// registryScheme marks a registry's image for Apptainer, and is optional for gorun.
const registryScheme = "docker://"

// image is a Spec's, as this host finds it.
type image struct {
	name string
	form form
}

type form int

const (
	inRegistry form = iota
	inDirectory
	// inSIF is a file, or an address such as library://, that only Apptainer reads.
	inSIF
	// inArchive is a name such as oci-archive:FILE.
	inArchive
)

// runtimes returns those that can run such an image, the best first. A name such as
// train:v2 may be one that was built on the host, which Apptainer would not find.
func (f form) runtimes() []string {
	switch f {
	case inRegistry:
		return []string{podman, docker, apptainer, singularity}
	case inSIF:
		return []string{apptainer, singularity}
	}
	return []string{apptainer, singularity, podman}
}

// namesRegistry reports whether the image cannot be one that was built on the host.
func (i image) namesRegistry() bool {
	server, _, found := strings.Cut(i.name, "/")
	return i.form == inRegistry && (strings.HasPrefix(i.name, registryScheme) || found && strings.Contains(server, "."))
}

func (s Spec) findImage(dir string) (image, error) {
	name := s.Image
	scheme, rest, _ := strings.Cut(name, ":")
	switch {
	case strings.HasPrefix(name, registryScheme):
		return image{name, inRegistry}, nil
	case strings.HasPrefix(rest, "//") || scheme == "docker-daemon":
		return image{name, inSIF}, nil
	case rest != "" && slices.Contains([]string{"oci", "oci-archive", "docker-archive"}, scheme):
		return image{name, inArchive}, nil
	}
	isPath := strings.HasPrefix(name, "/") || strings.HasPrefix(name, ".") ||
		slices.Contains([]string{".sif", ".simg", ".img", ".sqsh"}, filepath.Ext(name))
	for _, path := range []string{lookup.Within(s.From, name), lookup.Within(dir, name)} {
		// A directory named pytorch is more likely source code than the image of that name.
		if lookup.IsDir(path) && (isPath || lookup.Exists(path+"/.singularity.d") || lookup.Exists(path+"/bin/sh")) {
			return image{path, inDirectory}, nil
		} else if isPath && lookup.IsFile(path) {
			return image{path, inSIF}, nil
		}
	}
	if isPath {
		return image{}, fmt.Errorf("image %s does not exist; copy it there, or keep it on a file system that all hosts share", lookup.Within(s.From, name))
	}
	return image{name, inRegistry}, nil
}
