package main

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// acceptNeedless takes a flag of torchrun's that asks for nothing but what gorun does anyway, and
// returns the words after it. With a value that says more, as --node-rank 1 does, it is left to
// refuseForeign.
func (r *request) acceptNeedless(word string, args []string) (rest []string, accepted bool) {
	name, value, attached := strings.Cut(word, "=")
	if !strings.HasPrefix(name, "--") {
		return args, false
	}
	name = plainFlag(name)
	if name == "standalone" || name == "no-python" || name == "run-path" {
		r.given["--"+name] = true
		return args, !attached
	}
	rest = args
	if !attached {
		if len(args) == 0 || looksLikeFlag(args[0]) {
			return args, false
		}
		value, rest = args[0], args[1:]
	}
	switch name {
	case "monitor-interval":
		_, err := parseReal(value)
		accepted = err == nil
	case "start-method":
		accepted = value == "spawn" || value == "fork" || value == "forkserver"
	case "rdzv-backend":
		accepted = value == "c10d" || value == "static"
	case "rdzv-conf":
		accepted = strings.Contains(value, "=")
	case "event-log-handler":
		accepted = value == "null"
	case "logs-specs":
		accepted = value == "default"
	case "node-rank":
		accepted = value == "0"
	case "master-addr", "rdzv-endpoint":
		accepted = isLoopback(value)
	case "rdzv-id":
		r.exports = append(r.exports, "TORCHELASTIC_RUN_ID="+value)
		accepted = true
	case "master-port":
		port, err := strconv.ParseUint(value, 10, 16)
		accepted = err == nil
		if accepted && port > 0 {
			r.exports = append(r.exports, "MASTER_PORT="+value)
		}
	}
	return rest, accepted
}

// isLoopback takes a host, with or without a port.
func isLoopback(endpoint string) bool {
	if host, _, err := net.SplitHostPort(endpoint); err == nil {
		endpoint = host
	}
	address, _ := netip.ParseAddr(endpoint)
	return endpoint == "localhost" || address.IsLoopback()
}

// finishStandalone keeps the job to one host, which matters in a scheduler's job of several.
func (r *request) finishStandalone() {
	switch o := &r.options; {
	case !r.given["--standalone"]:
	case len(o.Hosts) > 1 || o.MinHosts > 1 || r.elastic.DiscoveryCommand != "":
		r.fail(errors.New("--standalone means a job of one host; leave it out to run on several"))
	default:
		o.MinHosts, o.MaxHosts = 1, 1
	}
}
