package site

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// This file tells TensorFlow and JAX where their peers are.

// grpcProxies are the variables from which gRPC, and so both frameworks, takes a proxy.
var grpcProxies = []string{"grpc_proxy", "https_proxy", "http_proxy"}

// maxUnproxied keeps a large JAX job's no_proxy within the size of a variable. The
// first address is the coordinator's, which is the one that JAX cannot do without.
const maxUnproxied = 1024

// layFrameworks fills in the addresses that the job's framework needs, if any.
func (r *Recipe) layFrameworks(layout *Layout, slots []hostfile.Slot, peers map[string]*Peer) error {
	tensorflow := r.TFConfig || r.TFGuessed
	if !tensorflow && !r.JAX {
		return nil
	}
	for _, slot := range slots {
		peer := peers[slot.Host]
		address, ports := peer.Link.Address, peer.Report.Ports[1:] // the first is the master's
		if slot.LocalRank == 0 && (tensorflow || len(layout.Unproxied) < maxUnproxied) {
			layout.Unproxied = append(layout.Unproxied, address)
		}
		if r.JAX {
			last := len(ports) - 1
			layout.Coordinator, ports = cmp.Or(layout.Coordinator, net.JoinHostPort(address, strconv.Itoa(ports[last]))), ports[:last]
		}
		if tensorflow {
			if slot.LocalRank >= len(ports) {
				return fmt.Errorf("TF_CONFIG: %s was given more ranks than gorun placed there", slot.Host)
			}
			layout.Workers = append(layout.Workers, net.JoinHostPort(address, strconv.Itoa(ports[slot.LocalRank])))
		}
	}
	return nil
}

func (h *Host) tellFrameworks(layout Layout, slot hostfile.Slot, env environ.Env) {
	if layout.Workers != nil {
		workers, _ := json.Marshal(layout.Workers) // strings always encode
		env["TF_CONFIG"] = fmt.Sprintf(`{"cluster":{"worker":%s},"task":{"type":"worker","index":%d}}`, workers, slot.Rank)
	}
	if layout.Coordinator != "" {
		h.tellJAX(layout.Coordinator, slot, env)
	}
	if layout.Unproxied != nil {
		env.BypassProxy(grpcProxies, layout.Unproxied...)
	}
}

// tellJAX lets jax.distributed.initialize do without arguments. JAX 0.10 has no
// variable of its own for a process's rank. It reads that from Slurm's or from Open
// MPI 4's, so a rank that has neither is given Open MPI's.
func (h *Host) tellJAX(coordinator string, slot hostfile.Slot, env environ.Env) {
	const mpirunAddress = "OMPI_MCA_orte_hnp_uri"
	host, port, _ := net.SplitHostPort(coordinator) // layFrameworks joined them
	h.suggest(env, "JAX_COORDINATOR_ADDRESS="+net.JoinHostPort(host, cmp.Or(env["JAX_COORDINATOR_PORT"], port)))
	if h.Slurm.InJob || env[mpirunAddress] != "" {
		return
	}
	// Older releases put the coordinator on mpirun's host, at a port that they derive
	// from the number in front.
	number, _ := strconv.Atoi(port)
	place := "tcp://" + host
	if strings.Contains(host, ":") {
		place = "tcp6://[" + host + "]"
	}
	h.suggest(env, append(MPI{AsOpenMPI: true}.rankEnv(slot), fmt.Sprintf("%s=%d.0;%s:0", mpirunAddress, number<<12, place))...)

	// With those variables JAX keeps to the GPU of its local rank. A rank that has a host
	// to itself would leave the others idle.
	if slot.LocalSize > 1 {
		return
	}
	if gpus, _ := h.devices().Visible(env.List()); len(gpus) > 1 {
		h.suggest(env, "JAX_LOCAL_DEVICE_IDS="+strings.Join(hostinfo.Numbers(len(gpus)), ","))
	}
}
