// Package sshconfig owns what ssh_config says about a host. It asks "ssh -G",
// so the answer is OpenSSH's own, and asks once for hosts that must be alike.
package sshconfig

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Target is what would stand on ssh's command line. Zero values leave the
// choice to ssh_config.
type Target struct {
	Name, User   string
	Port         int
	IdentityFile string
}

// Args returns ssh's arguments for t, ending with the host.
func (t Target) Args() []string {
	var args []string
	if t.User != "" {
		args = append(args, "-l", t.User)
	}
	if t.Port != 0 {
		args = append(args, "-p", strconv.Itoa(t.Port))
	}
	if t.IdentityFile != "" {
		args = append(args, "-i", t.IdentityFile)
	}
	return append(args, "--", t.Name)
}

// Checking is the policy for host keys.
type Checking int

// These are the policies. OpenSSH's default, to ask, becomes AcceptNew.
const (
	AcceptNew Checking = iota
	Strict
	Off
)

// Settings is a host's resolved ssh_config. Paths are expanded, and a nil list
// of algorithms means that none is ruled out.
type Settings struct {
	Hostname, User string
	Port           int
	// Network is "tcp", "tcp4" or "tcp6".
	Network        string
	ConnectTimeout time.Duration
	// Jumps are the hosts to go through, nearest first.
	Jumps []Target
	// Proxy is the ProxyJump or ProxyCommand as written, if there is one.
	Proxy string

	IdentityFiles, CertificateFiles []string
	IdentitiesOnly                  bool
	// Agent is ssh-agent's socket.
	Agent        string
	ForwardAgent bool

	Checking                         Checking
	HostKeyAlias                     string
	UserKnownHosts, GlobalKnownHosts []string
	HashKnownHosts                   bool

	KeyExchanges, Ciphers, MACs                       []string
	HostKeyAlgorithms, PubkeyAlgorithms, CAAlgorithms []string
	RekeyLimit                                        uint64
	// MinRSABits is the least size of an RSA key, the user's or the host's.
	MinRSABits int

	// Unsupported says why only ssh itself can reach the host, or is empty.
	Unsupported string
	// Overrides are the "ssh -o" options that undo what ssh_config says for
	// interactive logins. Each is one that this ssh knows.
	Overrides []string
	// LacksAcceptNew is set for an ssh before 7.6, which brought
	// StrictHostKeyChecking=accept-new.
	LacksAcceptNew bool
}

// options is the output of "ssh -G": the values of each lower-case keyword.
type options map[string][]string

func parseOptions(text string) options {
	o := options{}
	for line := range strings.Lines(text) {
		if keyword, value, ok := strings.Cut(strings.TrimRight(line, "\r\n"), " "); ok {
			o[keyword] = append(o[keyword], value)
		}
	}
	return o
}

// get returns the keyword's first value, with "none" as empty.
func (o options) get(keyword string) string {
	if values := o[keyword]; len(values) > 0 && values[0] != "none" {
		return values[0]
	}
	return ""
}

// on reports whether the keyword is set to anything but a word for no.
func (o options) on(keyword string) bool {
	return !slices.Contains([]string{"", "no", "false", "off"}, o.get(keyword))
}

func (o options) list(keyword string) []string {
	if value := o.get(keyword); value != "" {
		return strings.Split(value, ",")
	}
	return nil
}

// number returns the keyword's first word as a number, or 0.
func (o options) number(keyword string) int {
	word, _, _ := strings.Cut(o.get(keyword), " ")
	n, _ := strconv.Atoi(word)
	return n
}

// paths splits a list of files. ssh joins them with unquoted spaces, so only a
// space before an absolute path is taken as a separator.
func (o options) paths(keyword string) []string {
	var paths []string
	for _, word := range strings.Fields(o.get(keyword)) {
		if len(paths) > 0 && word[0] != '/' && word[0] != '~' {
			paths[len(paths)-1] += " " + word
		} else {
			paths = append(paths, word)
		}
	}
	return paths
}

// unsupported names the first setting that only OpenSSH implements. Host-based
// and Kerberos logins are not among them: Debian turns the latter on for
// everybody, so they get their turn once keys have failed.
func (o options) unsupported() string {
	for _, name := range []string{
		"ProxyCommand", "KnownHostsCommand", "RevokedHostKeys", "VerifyHostKeyDNS",
		"BindAddress", "BindInterface", "SetEnv", "GSSAPIDelegateCredentials",
		"GSSAPIKeyExchange", "NoHostAuthenticationForLocalhost", "RefuseConnection",
	} {
		if o.on(strings.ToLower(name)) {
			return name
		}
	}
	methods := o.list("preferredauthentications")
	switch {
	case o["pubkeyauthentication"] != nil && !o.on("pubkeyauthentication"):
		return "PubkeyAuthentication"
	case methods != nil && !slices.Contains(methods, "publickey"):
		return "PreferredAuthentications"
	case o.on("permitlocalcommand") && o.on("localcommand"):
		return "LocalCommand"
	case o.on("forwardagent") && o.get("forwardagent") != "yes":
		return "ForwardAgent"
	}
	return ""
}

// settings interprets o for the target. Without ssh, o holds the defaults.
func (r *Resolver) settings(t Target, o options) *Settings {
	s := &Settings{
		Hostname:          cmp.Or(o.get("hostname"), t.Name),
		User:              cmp.Or(o.get("user"), t.User, r.account().name),
		Port:              cmp.Or(o.number("port"), t.Port, 22),
		Network:           cmp.Or(map[string]string{"inet": "tcp4", "inet6": "tcp6"}[o.get("addressfamily")], "tcp"),
		ConnectTimeout:    time.Duration(o.number("connecttimeout")) * time.Second,
		Proxy:             cmp.Or(o.get("proxyjump"), o.get("proxycommand")),
		IdentitiesOnly:    o.on("identitiesonly"),
		ForwardAgent:      o.on("forwardagent"),
		HostKeyAlias:      o.get("hostkeyalias"),
		HashKnownHosts:    o.on("hashknownhosts"),
		KeyExchanges:      o.list("kexalgorithms"),
		Ciphers:           o.list("ciphers"),
		MACs:              o.list("macs"),
		HostKeyAlgorithms: o.list("hostkeyalgorithms"),
		PubkeyAlgorithms:  append(o.list("pubkeyacceptedalgorithms"), o.list("pubkeyacceptedkeytypes")...),
		CAAlgorithms:      o.list("casignaturealgorithms"),
		RekeyLimit:        uint64(max(0, o.number("rekeylimit"))),
		MinRSABits:        cmp.Or(o.number("requiredrsasize"), o.number("rsaminsize"), 1024), // the second is Red Hat's first name for it
	}
	switch o.get("stricthostkeychecking") {
	case "true", "yes":
		s.Checking = Strict
	case "false", "no", "off":
		s.Checking = Off
	}
	for _, option := range []string{"RemoteCommand=none", "SessionType=default", "StdinNull=no", "ForkAfterAuthentication=no"} {
		keyword, wanted, _ := strings.Cut(option, "=")
		if value := o.get(strings.ToLower(keyword)); o[strings.ToLower(keyword)] != nil && value != wanted {
			s.Overrides = append(s.Overrides, option)
		}
	}
	r.setPaths(s, t, o)

	name := o.unsupported()
	for _, hop := range o.list("proxyjump") {
		jump, err := parseJump(hop)
		if err != nil {
			name = "ProxyJump"
		}
		s.Jumps = append(s.Jumps, jump)
	}
	if name != "" {
		s.Unsupported = "ssh_config sets " + name
	}
	return s
}

// setPaths fills in the files, expanding what "ssh -G" leaves as written.
func (r *Resolver) setPaths(s *Settings, t Target, o options) {
	me := r.account()
	short, _, _ := strings.Cut(me.host, ".")
	tokens := strings.NewReplacer(
		"%%", "%", "%d", me.home, "%u", me.name, "%i", strconv.Itoa(os.Getuid()), "%l", me.host, "%L", short,
		"%h", s.Hostname, "%n", t.Name, "%k", cmp.Or(s.HostKeyAlias, t.Name), "%r", s.User, "%p", strconv.Itoa(s.Port))
	expand := func(paths ...string) (expanded []string) {
		for _, path := range paths {
			if rest, ok := strings.CutPrefix(path, "~/"); ok {
				path = "%d/" + rest
			}
			if strings.Contains(path, "${") {
				path = os.Expand(path, r.getenv)
			}
			if strings.Contains(path, "%") {
				path = tokens.Replace(path)
			}
			if path != "none" && path != "" {
				expanded = append(expanded, filepath.Clean(path))
			}
		}
		return expanded
	}
	if t.IdentityFile != "" {
		s.IdentityFiles = []string{t.IdentityFile} // a file's name, not a pattern
	}
	others := slices.DeleteFunc(slices.Clone(o["identityfile"]), func(f string) bool { return f == t.IdentityFile })
	s.IdentityFiles = append(s.IdentityFiles, expand(others...)...)
	s.CertificateFiles = expand(o["certificatefile"]...)
	s.UserKnownHosts = expand(o.paths("userknownhostsfile")...)
	s.GlobalKnownHosts = expand(o.paths("globalknownhostsfile")...)

	switch agent := o.get("identityagent"); {
	case o["identityagent"] == nil || agent == "SSH_AUTH_SOCK":
		s.Agent = r.getenv("SSH_AUTH_SOCK")
	case strings.HasPrefix(agent, "$"):
		s.Agent = os.Expand(agent, r.getenv)
	default:
		s.Agent = strings.Join(expand(agent), "")
	}
}

// parseJump reads one hop of a ProxyJump: [ssh://][user@]host[:port].
func parseJump(hop string) (Target, error) {
	u, err := url.Parse("ssh://" + strings.TrimPrefix(hop, "ssh://"))
	if err != nil {
		return Target{}, err
	}
	if u.Hostname() == "" || strings.Contains(hop, "%") {
		return Target{}, errors.New("not a plain host")
	}
	port, _ := strconv.Atoi(u.Port())
	return Target{Name: u.Hostname(), User: u.User.Username(), Port: port}, nil
}
