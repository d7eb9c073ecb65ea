package site

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

const (
	ncclInterfaces = "NCCL_SOCKET_IFNAME"
	ncclSiteFile   = "/etc/nccl.conf"
)

// ncclChoice is the user's or the site's NCCL_SOCKET_IFNAME. The zero value
// stands for none, and admits every interface.
type ncclChoice struct {
	value string
	// file is where it was read, or empty for a variable.
	file string
	// misread says that NCCL would trip over the line's spaces, its carriage return
	// or a byte-order mark.
	misread bool
}

// readNCCLChoice looks where NCCL does (its src/misc/param.cc), and the first
// value wins. NCCL reads its files only for variables that are unset, so a
// default of gorun's would override them.
func readNCCLChoice(env environ.Env, dir, siteFile string) ncclChoice {
	if value, set := env[ncclInterfaces]; set {
		return ncclChoice{value: value}
	}
	usersFile := lookup.Within(dir, cmp.Or(env["NCCL_CONF_FILE"], filepath.Join(env["HOME"], ".nccl.conf")))
	for _, file := range []string{usersFile, siteFile} {
		for line := range strings.SplitSeq(cmdline.ReadStart(file, 1<<20), "\n") {
			name, value, ok := strings.Cut(strings.TrimPrefix(line, "\ufeff"), "=")
			value = strings.TrimSpace(value)
			if ok && strings.TrimSpace(name) == ncclInterfaces {
				return ncclChoice{value, file, line != ncclInterfaces+"="+value}
			}
		}
	}
	return ncclChoice{}
}

// admits takes a value of one character for unset, as NCCL does.
func (c ncclChoice) admits(iface string) bool {
	return len(c.value) < 2 || nccl.Admits(c.value, iface, "")
}

func (c ncclChoice) String() string {
	if c.file == "" {
		return ncclInterfaces + "=" + c.value
	}
	return ncclInterfaces + "=" + c.value + " in " + c.file
}

// ncclList names a link's interfaces in NCCL's notation. The "=" is added only
// where it matters, because NCCL before 2.5 does not know it.
func ncclList(link netprobe.Choice, all []net.Interface) string {
	list := strings.TrimSuffix(link.Interface+","+link.Also, ",")
	byPrefix, exactly := ncclChoice{value: list}, ncclChoice{value: "=" + list}
	if slices.ContainsFunc(all, func(i net.Interface) bool { return byPrefix.admits(i.Name) != exactly.admits(i.Name) }) {
		return exactly.value
	}
	return list
}

// checkInterfaces marks the addresses that NCCL may not use, and warns of
// variables that name only interfaces which this host lacks.
func (h *Host) checkInterfaces(report *Report) {
	h.nccl = readNCCLChoice(h.env, h.Dir, ncclSiteFile)
	if h.nccl.file != "" && len(h.Interfaces) > 0 {
		h.nccl = ncclChoice{} // the flag wins over a file
	}
	h.interfaces, _ = net.Interfaces() // netprobe has just listed them
	var names []string
	for _, address := range report.Network.Addresses {
		names = append(names, address.Interface)
	}
	const remedy = "matches no interface there; leave it unset, and gorun gives each host its own"
	if slices.ContainsFunc(names, h.nccl.admits) {
		for i, name := range names {
			report.Network.Addresses[i].Unwanted = !h.nccl.admits(name)
		}
	} else {
		report.Warnings = append(report.Warnings, fmt.Sprint(h.nccl, " ", remedy))
	}
	for _, variable := range environ.From(environ.ForInterface("")).Names() {
		absent := func(name string) bool { return !slices.Contains(names, name) }
		if value := h.env[variable]; value != "" && slices.ContainsFunc(strings.Split(value, ","), absent) {
			report.Warnings = append(report.Warnings, variable+"="+value+" "+remedy)
		}
	}
}

// networkDefaults returns the variables that keep Gloo and NCCL to a link.
func (h *Host) networkDefaults(link netprobe.Choice, launch *Launch) []string {
	if link.Interface == "" {
		return nil
	}
	defaults := environ.ForInterface(link.Interface)
	if h.nccl == (ncclChoice{}) {
		return append(defaults, ncclInterfaces+"="+ncclList(link, h.interfaces))
	}
	if h.nccl.file != "" {
		launch.Notes = append(launch.Notes, fmt.Sprint("NCCL follows ", h.nccl))
	}
	if h.nccl.misread {
		defaults = append(defaults, ncclInterfaces+"="+h.nccl.value)
	}
	usable := slices.ContainsFunc(h.interfaces, func(i net.Interface) bool { return h.nccl.admits(i.Name) })
	if usable && !h.nccl.admits(link.Interface) && !net.ParseIP(link.Address).IsLoopback() {
		launch.Warnings = append(launch.Warnings, fmt.Sprintf("%s keeps NCCL off %s, where the other hosts reached this one; if the job hangs, correct it", h.nccl, link.Interface))
	}
	return defaults
}
