package lsf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// CSMDir holds the query programs, and is seldom on PATH.
const CSMDir = "/opt/ibm/csm/bin"

// defaultSMT is all of a POWER9 core's threads, and the default on its systems.
const defaultSMT = 4

// nodesPerQuery keeps a query's one argument under Linux's limit of 128 KiB.
const nodesPerQuery = 500

// A Query runs one of CSM's programs, and returns its standard output even if
// it fails.
type Query func(ctx context.Context, program string, args ...string) (string, error)

// readCSM finds the compute nodes. If a query fails, it falls back on hosts, which LSF's variables
// gave, and on this host's count of gpus. hostsErr is the error of reading those hosts.
func (a *Allocation) readCSM(ctx context.Context, query Query, id string, hosts []hostfile.Host, hostsErr error, gpus int) error {
	if _, err := strconv.ParseUint(id, 10, 63); err != nil {
		return fmt.Errorf("CSM_ALLOCATION_ID is %.60q, not a number", id)
	}
	// The launch node is the first slot in LSF's list. Nothing else marks it.
	slots := map[string]int{}
	var fromLSF []string
	for i, host := range hosts {
		if i == 0 {
			host.Slots--
		}
		if host.Slots > 0 {
			slots[host.Name] = host.Slots
			fromLSF = append(fromLSF, host.Name)
		}
	}
	names, isolated, err := a.queryAllocation(ctx, query, id)
	var attributes map[string]record
	if err == nil {
		attributes, err = queryNodes(ctx, query, names)
	} else if len(fromLSF) > 0 {
		names = fromLSF
	} else {
		return errors.Join(err, cmp.Or(hostsErr, errors.New("LSF lists no host but the launch node")))
	}
	if err != nil {
		a.Warnings = append(a.Warnings, fmt.Sprintf("taking cores and GPUs from LSF's variables: %v", err))
	}
	for _, name := range names {
		node := Node{Name: name, Cores: slots[name], GPUs: gpus}
		if r, ok := attributes[name]; ok {
			node.Cores = r.number("discovered_cores") - r.number("discovered_sockets")*isolated
			node.GPUs = r.number("discovered_gpus")
		}
		if node.Cores <= 0 {
			return errors.Join(fmt.Errorf("neither CSM nor LSF gives %s any usable cores", name), err)
		}
		node.Slots = node.GPUs
		if node.Slots <= 0 {
			node.Slots = cmp.Or(slots[name], node.Cores)
		}
		a.Nodes = append(a.Nodes, node)
	}
	return nil
}

// queryAllocation returns the compute nodes, and the isolated cores per socket.
func (a *Allocation) queryAllocation(ctx context.Context, query Query, id string) (names []string, isolated int, err error) {
	const program = "csm_allocation_query"
	out, err := ask(ctx, query, program, "-a", id)
	if err != nil {
		return nil, 0, err
	}
	fields, inList := record{}, false
	for line := range strings.Lines(out) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "- "); ok && inList {
			names = append(names, strings.TrimSpace(name))
		} else {
			inList = strings.TrimSpace(line) == "compute_nodes:" && names == nil
			fields.add(line)
		}
	}
	hosts, err := hostfile.ParseList(strings.Join(names, ","))
	if err != nil || !slices.EqualFunc(hosts, names, func(h hostfile.Host, name string) bool { return h.Name == name }) {
		return nil, 0, fmt.Errorf("%s gave no usable list of compute nodes", program)
	}
	if smt := fields.number("smt_mode"); smt > 0 {
		a.SMT = smt
	}
	return names, fields.number("isolated_cores"), nil
}

func queryNodes(ctx context.Context, query Query, names []string) (map[string]record, error) {
	const program = "csm_node_attributes_query"
	records := map[string]record{}
	for some := range slices.Chunk(names, nodesPerQuery) {
		out, err := ask(ctx, query, program, "-n", strings.Join(some, ","))
		if err != nil {
			return records, err
		}
		current := record{}
		for line := range strings.Lines(out) {
			if strings.HasPrefix(line, "Record_") {
				current = record{}
			}
			current.add(line)
			if current.number("discovered_cores") > 0 {
				records[current["node_name"]] = current
			}
		}
	}
	if i := slices.IndexFunc(names, func(name string) bool { return records[name] == nil }); i >= 0 {
		return records, fmt.Errorf("%s says nothing of %s", program, names[i])
	}
	return records, nil
}

// ask runs a query. CSM prints its errors on standard output.
func ask(ctx context.Context, query Query, program string, args ...string) (string, error) {
	out, err := query(ctx, program, args...)
	if err == nil {
		return out, nil
	}
	if said := strings.Join(strings.Fields(out), " "); said != "" {
		return "", fmt.Errorf("%s: %w: %.200s", program, err, said)
	}
	return "", fmt.Errorf("%s: %w", program, err)
}

// A record holds "key: value" lines. CSM's output looks like YAML, but it does
// not quote free text such as the job's name.
type record map[string]string

// add keeps a key's first value, since later text may be the user's script.
func (r record) add(line string) {
	key, value, _ := strings.Cut(strings.TrimSpace(line), ":")
	if _, seen := r[key]; !seen {
		r[key] = strings.TrimSpace(value)
	}
}

// number gives 0 for a value that is missing, negative or absurd.
func (r record) number(key string) int {
	n, err := strconv.ParseUint(r[key], 10, 16)
	if err != nil {
		return 0
	}
	return int(n)
}
