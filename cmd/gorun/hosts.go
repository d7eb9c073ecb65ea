package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// This file reads the flags that say where the ranks run.

func (r *request) setSlots(s string) error {
	o := &r.options
	o.SlotsPerHost, o.SlotPerCPU = 0, false
	o.SlotPerGPU = strings.EqualFold(s, "gpu")
	if !o.SlotPerGPU && count(&o.SlotsPerHost, 1)(s) != nil {
		return fmt.Errorf("want a whole number from 1, or gpu, not %q", s)
	}
	return nil
}

func (r *request) setRanksPerHost(s string) error {
	if word := strings.ToLower(s); word == "cpu" || word == "auto" {
		r.options.SlotsPerHost, r.options.SlotPerCPU, r.options.SlotPerGPU = 0, true, word == "auto"
	} else if r.setSlots(s) != nil {
		return fmt.Errorf("want a whole number from 1, gpu, cpu or auto, not %q", s)
	}
	return nil
}

func (r *request) setHostCount(s string) (err error) {
	o := &r.options
	least, most, ranged := strings.Cut(s, ":")
	if !ranged {
		most = least
	}
	o.MinHosts, err = parseInteger(least, 1, math.MaxInt32)
	if err == nil {
		o.MaxHosts, err = parseInteger(most, o.MinHosts, math.MaxInt32)
	}
	if err != nil {
		return fmt.Errorf("want a whole number from 1, or MIN:MAX, not %q", s)
	}
	return nil
}

func (r *request) readHosts() {
	defer r.finishStandalone()
	var err error
	switch {
	case r.hosts != "":
		r.options.Hosts, err = hostfile.ParseList(r.hosts)
		// A host may share its name with a file, so a list that can be read is still used.
		if info, missing := os.Stat(r.hosts); missing == nil && info.Mode().IsRegular() && err != nil {
			err = fmt.Errorf("-H takes the hosts themselves; to read them from that file, write --hostfile %s", r.hosts)
		} else if missing == nil && info.Mode().IsRegular() {
			r.warn("-H takes %s for a host's name; to read the hosts from that file, write --hostfile %[1]s", r.hosts)
		}
	case r.hostfile != "":
		r.options.Hosts, err = hostfile.ReadFile(r.hostfile)
		// mpirun's -host is, to horovodrun, short for -hostfile.
		if _, missing := os.Lstat(r.hostfile); missing != nil && (r.typedHost || strings.ContainsAny(r.hostfile, ",:")) {
			if _, notList := hostfile.ParseList(r.hostfile); notList == nil {
				err = fmt.Errorf("there is no hostfile %s; for a list of hosts, write -H %[1]s", r.hostfile)
			}
		}
	case r.given["--hosts"] || r.given["--hostfile"]:
		// horovodrun lets -H "$UNSET" pass, and scripts may rely on it.
		r.warn("ignoring the empty value of --hosts or --hostfile")
	}
	r.fail(err)
	r.suspectPorts()
}

// suspectPorts warns of slots that look like an SSH port, as in a:2222.
func (r *request) suspectPorts() {
	const sshPort, firstFreePort = 22, 1024
	o := r.options
	i := slices.IndexFunc(o.Hosts, func(h hostfile.Host) bool {
		// Some processors have 22 cores, so that number counts only if it leaves hosts idle.
		return h.Slots > firstFreePort || h.Slots == sshPort && o.NumProc > 1 && o.NumProc <= len(o.Hosts)
	})
	if i >= 0 && o.SSHPort == 0 && o.Hosts[i].Port == 0 {
		r.warn("%s:%d means %[2]d slots; for an SSH port, write -p %[2]d, or port=%[2]d in a hostfile", o.Hosts[i].Name, o.Hosts[i].Slots)
	}
}
