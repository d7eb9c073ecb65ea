package health

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
)

// A port is one of an RDMA card's, as "mlx5_0:1". Its state is as "ACTIVE".
type port struct {
	name, state string
	infiniBand  bool
	// sent counts words of four bytes, and drops the times that the link has gone down. Each
	// is -1 where the card does not say.
	sent, drops int64
}

func readPorts(root fs.FS) (ports []port) {
	files, _ := fs.Glob(root, "sys/class/infiniband/*/ports/*/state") // the pattern is valid
	for _, file := range files {
		parts, dir := strings.Split(file, "/"), path.Dir(file)
		counter := func(name string) int64 {
			count, err := strconv.ParseInt(procfs.Text(root, dir+"/counters/"+name), 10, 64)
			if err != nil {
				return -1
			}
			return count
		}
		_, state, _ := strings.Cut(procfs.Text(root, file), ": ")
		ports = append(ports, port{parts[3] + ":" + parts[5], state, procfs.Text(root, dir+"/link_layer") != "Ethernet", counter("port_xmit_data"), counter("link_downed")})
	}
	return ports
}

// allowedBy reports whether a job's variables let NCCL use the port.
func (p port) allowedBy(env []string) bool {
	card, number, _ := strings.Cut(p.name, ":")
	return lookup.Value(env, "NCCL_IB_DISABLE") != "1" && nccl.Admits(lookup.Value(env, "NCCL_IB_HCA"), card, number)
}

// idleSince reports whether the port is known to have sent no more than a subnet manager's chatter.
func (p port) idleSince(before port) bool {
	const chatter = 1 << 18
	return before.sent >= 0 && p.sent >= before.sent && p.sent-before.sent < chatter
}

// portTroubles finds the ports that failed while a job with these variables used them. It
// passes over a port that was never up while another is, as cards often have one with no cable.
func portTroubles(ports, before []port, env []string) (troubles []outcome.Trouble) {
	working := slices.ContainsFunc(ports, func(p port) bool { return p.infiniBand && p.state == "ACTIVE" })
	for _, p := range ports {
		kind := "InfiniBand"
		if !p.infiniBand {
			kind = "RDMA"
		}
		i := slices.IndexFunc(before, func(b port) bool { return b.name == p.name && b.state == "ACTIVE" })
		switch {
		case i < 0 && p.infiniBand && !working:
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the InfiniBand port %s is down (state %s)", p.name, p.state)})
		case i < 0 || !p.allowedBy(env) || p.idleSince(before[i]):
		case p.state != "ACTIVE":
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the %s port %s went down while the ranks ran", kind, p.name), Hardware: true})
		case before[i].drops >= 0 && p.drops > before[i].drops:
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the %s port %s went down and came back while the ranks ran", kind, p.name), Hardware: true})
		}
	}
	return troubles
}
