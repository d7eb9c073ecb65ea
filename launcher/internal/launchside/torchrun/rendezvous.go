package torchrun

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
)

// torchrun's own defaults.
const (
	staticPort, c10dPort       = 29500, 29400
	staticTimeout, c10dTimeout = 900 * time.Second, 600 * time.Second
	lastCall                   = 30 * time.Second
)

// readRendezvous reads the flags that say how the hosts meet.
func (p *parser) readRendezvous() {
	v, t := p.values, &p.Rendezvous
	t.Environ, t.Name, t.Role, t.RunID, t.Ranks = p.environ, p.ownName(), v["role"].text, v["rdzv-id"].text, p.countRanks()
	nnodes := v["nnodes"]
	least, most, ranged := strings.Cut(nnodes.text, ":")
	t.MinHosts = p.integer(value{text: least, source: nnodes.source}, 1, hostfile.MaxHosts)
	t.MaxHosts = t.MinHosts
	if ranged {
		t.MaxHosts = p.integer(value{text: most, source: nnodes.source}, t.MinHosts, hostfile.MaxHosts)
	}
	for _, name := range []string{"node-rank", "master-port"} {
		if _, err := wholeNumber(v[name].text); v[name].given && err != nil {
			p.fail(v[name], "want a whole number, not %q", v[name].text) // even where it is not used
			return
		}
	}
	conf := p.readConf(v["rdzv-conf"])
	backend, endpoint := v["rdzv-backend"], v["rdzv-endpoint"]
	switch standalone := p.on("standalone"); {
	case standalone && t.MinHosts > 1:
		p.fail(v["standalone"], "that is a job of one host, but %s is %s", nnodes.source, nnodes.text)
	case standalone, backend.text == "static" && endpoint.text == "" && !v["master-port"].given && t.MaxHosts == 1:
		t.Host, t.MaxHosts, t.RunID, t.LocalAddr = "localhost", 1, newRunID(), p.address(v["local-addr"])
	case backend.text == "static":
		p.readStatic(conf)
	case backend.text == "c10d":
		p.readC10d(conf)
	default:
		p.refuse(backend, "use c10d, which needs no server")
	}
	if t.RunID == "" {
		t.RunID = newRunID()
	}
	for _, name := range []string{"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"} {
		if hosts, _ := hostfile.Expand(lookup.Value(p.environ, name)); len(hosts) == t.MaxHosts && t.Expected == nil {
			t.Expected = hosts
		}
	}
}

func (p *parser) readStatic(conf values) {
	v, t := p.values, &p.Rendezvous
	t.Static, t.MinHosts, t.NodeRank = true, t.MaxHosts, p.integer(v["node-rank"], 0, t.MaxHosts-1)
	t.IsHost = new(t.NodeRank == 0)
	endpoint := v["rdzv-endpoint"]
	if endpoint.text == "" {
		port := staticPort
		if v["master-port"].given {
			port = p.integer(v["master-port"], 0, 65535)
		}
		endpoint = value{text: v["master-addr"].text + ":" + strconv.Itoa(port), source: v["master-addr"].source}
	}
	p.readEndpoint(endpoint, -1)
	t.JoinTimeout = p.timeout(conf["timeout"], staticTimeout)
	t.DialTimeout = t.JoinTimeout
}

func (p *parser) readC10d(conf values) {
	v, t := p.values, &p.Rendezvous
	p.readEndpoint(v["rdzv-endpoint"], c10dPort)
	t.LocalAddr = p.address(v["local-addr"])
	t.JoinTimeout, t.LastCall = p.timeout(conf["join_timeout"], p.timeout(conf["timeout"], c10dTimeout)), p.timeout(conf["last_call_timeout"], lastCall)
	t.DialTimeout = p.timeout(conf["read_timeout"], t.JoinTimeout)
	switch isHost := conf["is_host"]; strings.ToLower(isHost.text) {
	case "":
	case "1", "true", "t", "yes", "y":
		t.IsHost = new(true)
	case "0", "false", "f", "no", "n":
		t.IsHost = new(false)
	default:
		p.fail(isHost, "want true or false, not %q", isHost.text)
	}
	if store := conf["store_type"]; store.given && !strings.EqualFold(store.text, "tcp") {
		p.refuse(store, "leave it out and give --rdzv-endpoint HOST:PORT")
	}
	if rank, _ := wholeNumber(v["node-rank"].text); rank != 0 {
		p.Warnings = append(p.Warnings, "--rdzv-backend c10d ignores --node-rank, and numbers the hosts itself")
	}
	if v["rdzv-endpoint"].text == "" && v["master-addr"].given && t.MaxHosts > 1 {
		p.Warnings = append(p.Warnings, "--rdzv-backend c10d ignores --master-addr; without --rdzv-endpoint it meets on this machine")
	}
}

// readEndpoint reads HOST[:PORT]. Port is the default, and is negative if the endpoint must
// name one.
func (p *parser) readEndpoint(v value, port int) {
	t, host := &p.Rendezvous, cmp.Or(strings.TrimSpace(v.text), "localhost")
	if i := strings.LastIndexByte(host, ':'); i >= 0 && !strings.HasSuffix(host, "]") {
		host, port = host[:i], p.integer(value{text: host[i+1:], source: v.source + "'s port"}, 0, 65535)
	}
	t.Host, t.Port = p.address(value{text: host, source: v.source}), port
	switch {
	case host == "":
		p.fail(v, "want a host's name or address, not an empty one")
	case port < 0:
		p.fail(v, "want HOST:PORT, not %q", v.text)
	case port == 0 && t.MaxHosts > 1:
		p.fail(v, "the other hosts cannot find port 0; choose one")
	case port == 0:
		t.Static = false // which finds a free one
	}
}

func (p *parser) address(v value) string {
	host := v.text
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if v.text != "" && !rendezvous.IsName(host) {
		p.fail(v, "want a host's name or address, not %q", v.text)
	}
	return host
}

// readConf returns the settings of --rdzv-conf by their keys.
func (p *parser) readConf(v value) values {
	conf := values{}
	for item := range strings.SplitSeq(v.text, ",") {
		key, text, _ := strings.Cut(item, "=")
		key, text = strings.TrimSpace(key), strings.TrimSpace(text)
		if key != "" && text != "" {
			conf[key] = value{text, v.source + " " + key, true}
		} else if strings.TrimSpace(v.text) != "" {
			p.fail(v, "want KEY=VALUE,KEY=VALUE, not %q", v.text)
			break
		}
	}
	known := []string{"timeout", "join_timeout", "last_call_timeout", "read_timeout", "is_host", "store_type"}
	for _, key := range slices.Sorted(maps.Keys(conf)) {
		if !slices.Contains(known, key) {
			p.Warnings = append(p.Warnings, conf[key].source+" has no effect under gorun")
		}
	}
	return conf
}

func (p *parser) timeout(v value, otherwise time.Duration) time.Duration {
	if !v.given {
		return otherwise
	}
	return p.seconds(v, 1)
}

// ownName is what messages call this host.
func (p *parser) ownName() string {
	host, _ := os.Hostname()
	for _, name := range []string{lookup.Value(p.environ, "SLURMD_NODENAME"), host} {
		if rendezvous.IsName(name) {
			return name
		}
	}
	return "host"
}

// newRunID returns a random UUID, as torchrun does.
func newRunID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
