package hostinfo

import (
	"io/fs"
	"os"
	"slices"
)

// Grant says which GPUs this process may open, on a host where it may not open them all,
// as in a scheduler's cgroup. A field is nil if no GPU of that make is withheld.
type Grant struct {
	// NVIDIA has UUIDs, each of which is empty if the driver does not tell it.
	NVIDIA []string
	// AMD has the paths of render devices.
	AMD []string
}

// ReadGrant returns the GPUs that this process may open. It runs no program.
func ReadGrant() Grant { return readGrant(os.DirFS("/"), ownFiles{os.DirFS("/")}) }

func readGrant(all, own fs.FS) (grant Grant) {
	if gpus := readNVIDIA(own); len(gpus) < len(readNVIDIA(all)) {
		grant.NVIDIA = []string{}
		for _, gpu := range gpus {
			grant.NVIDIA = append(grant.NVIDIA, gpu.uuid)
		}
	}
	renderers, _ := fs.Glob(all, "dev/dri/renderD*")
	if slices.ContainsFunc(renderers, func(name string) bool { return !exists(own, name) }) {
		grant.AMD = []string{}
		for _, name := range renderers {
			if exists(own, name) {
				grant.AMD = append(grant.AMD, "/"+name)
			}
		}
	}
	return grant
}
