package netprobe

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A lab is a simulated cluster. Its hosts are written as "eth0=10.0.0.1/24
// ib0=10.1.0.1/24@100000", with an optional speed; names that start with "br"
// are bridges for containers, and NCCL may not use those that start with "no".
type lab struct {
	hosts []Host
	// fails says what a host gets from a peer's address, if not an answer.
	fails func(from int, address string) Outcome

	mu        sync.Mutex
	calls     int
	dialledBy map[int]map[int]bool
}

func newLab(specs ...string) *lab {
	l := &lab{dialledBy: map[int]map[int]bool{}, fails: blocked()}
	for i, spec := range specs {
		info := Info{Machine: spec, Port: i, Addresses: []Address{{Interface: "lo", CIDR: "127.0.0.1/8"}}}
		for field := range strings.FieldsSeq(spec) {
			name, rest, _ := strings.Cut(field, "=")
			cidr, speed, _ := strings.Cut(rest, "@")
			address := Address{Interface: name, CIDR: cidr, Unwanted: strings.HasPrefix(name, "no")}
			address.Speed, _ = strconv.Atoi(speed)
			if strings.HasPrefix(name, "br") {
				address.Link = Inward
			}
			info.Addresses = append(info.Addresses, address)
		}
		l.hosts = append(l.hosts, Host{fmt.Sprint("n", i+1), info})
	}
	return l
}

// blocked drops everything sent to addresses that start with one of the texts.
func blocked(starts ...string) func(int, string) Outcome {
	return func(_ int, address string) Outcome {
		if slices.ContainsFunc(starts, func(s string) bool { return strings.HasPrefix(address, s) }) {
			return silent
		}
		return reached
	}
}

func (l *lab) check(_ context.Context, from int, request Request) (Result, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	var result Result
	for _, target := range request.Targets {
		if l.dialledBy[target.Port] == nil {
			l.dialledBy[target.Port] = map[int]bool{}
		}
		l.dialledBy[target.Port][from] = true
		outcomes := make([]Outcome, len(target.Addresses))
		for i, address := range target.Addresses {
			outcomes[i] = l.fails(from, address)
			if slices.ContainsFunc(l.hosts[from].Info.Addresses, func(a Address) bool { return strings.HasPrefix(a.CIDR, address+"/") }) {
				outcomes[i] = "connection refused"
			}
			if outcomes[0] == reached && !request.All {
				break
			}
		}
		for i := range outcomes {
			if outcomes[i] == silent && !request.WaitForSilent && slices.Contains(outcomes, reached) {
				outcomes[i] = outrun
			}
		}
		result.Outcomes = append(result.Outcomes, outcomes)
	}
	return result, nil
}

func (l *lab) choose(t *testing.T, filter string) ([]Choice, error) {
	return Choose(t.Context(), l.hosts, filterOf(t, filter), l.check)
}

func filterOf(t *testing.T, text string) Filter {
	t.Helper()
	filter, err := ParseFilter([]string{text})
	if err != nil {
		t.Fatal(err)
	}
	return filter
}

func TestChoose(t *testing.T) {
	routed := []string{"a=10.1.1.1/24@9000 b=10.0.0.1/24@1000", "a=10.1.2.1/24@9000 b=10.0.0.2/24@1000"}
	twoNetworks := []string{"eth0=10.0.0.1/24@1000 ib0=10.1.0.1/24@100000", "eth0=10.0.0.2/24@1000 ib0=10.1.0.2/24@100000"}
	for _, c := range []struct {
		name, filter string
		hosts        []string
		fails        func(int, string) Outcome
		want         string
	}{
		{name: "names differ",
			hosts: []string{"eth0=10.0.0.1/24", "ens5=10.0.0.2/24"},
			want:  "[{eth0 10.0.0.1} {ens5 10.0.0.2}]"},
		{name: "the same docker address everywhere",
			hosts: []string{"docker0=172.17.0.1/16@10000 eth0=10.0.0.1/24", "docker0=172.17.0.1/16@10000 eth0=10.0.0.2/24"},
			want:  "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "different docker addresses that lead nowhere", fails: blocked("172."),
			hosts: []string{"docker0=172.17.0.1/16 eth0=10.0.0.1/24", "docker0=172.17.0.2/16 eth0=10.0.1.2/24"},
			want:  "[{eth0 10.0.0.1} {eth0 10.0.1.2}]"},
		{name: "a routed container bridge loses to the card under it",
			hosts: []string{"br0=10.244.0.1/24@10000 eth0=10.0.0.1/32", "br0=10.244.1.1/24@10000 eth0=10.0.0.2/32"},
			want:  "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "the faster link", hosts: twoNetworks, want: "[{ib0 10.1.0.1} {ib0 10.1.0.2}]"},
		{name: "one broken port moves every host", hosts: twoNetworks, fails: blocked("10.1.0.2"),
			want: "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "a faster routed link before a shared subnet", hosts: routed, want: "[{a 10.1.1.1} {a 10.1.2.1}]"},
		{name: "unless it leads nowhere", hosts: routed, fails: blocked("10.1."), want: "[{b 10.0.0.1} {b 10.0.0.2}]"},
		{name: "the user's order before a shared subnet", hosts: routed, filter: "a,b", want: "[{a 10.1.1.1 b} {a 10.1.2.1 b}]"},
		{name: "a shared subnet among equals",
			hosts: []string{"a=10.1.1.1/24@1000 b=10.0.0.1/24@1000", "a=10.1.2.1/24@1000 b=10.0.0.2/24@1000"},
			want:  "[{b 10.0.0.1} {b 10.0.0.2}]"},
		{name: "NCCL's network before a faster one",
			hosts: []string{"no=10.1.0.1/24@9000 b=10.0.0.1/24@1000", "no=10.1.0.2/24@9000 b=10.0.0.2/24@1000"},
			want:  "[{b 10.0.0.1} {b 10.0.0.2}]"},
		{name: "only the named ones that passed", filter: "eth0,ib0", hosts: twoNetworks, fails: blocked("10.1.0.2"),
			want: "[{eth0 10.0.0.1 ib0} {eth0 10.0.0.2}]"},
		{name: "names crossed between two subnets",
			hosts: []string{"eth0=10.0.0.1/24 eth1=10.1.0.1/24", "eth0=10.1.0.2/24 eth1=10.0.0.2/24"},
			want:  "[{eth0 10.0.0.1} {eth1 10.0.0.2}]"},
		{name: "routed racks keep to one fabric",
			hosts: []string{"a=10.0.1.1/24 b=10.1.1.1/24", "b=10.1.2.1/24 a=10.0.2.1/24"},
			want:  "[{a 10.0.1.1} {a 10.0.2.1}]"},
		{name: "IPv4 first",
			hosts: []string{"a=fd00::1/64 b=10.0.0.1/24", "a=fd00::2/64 b=10.0.0.2/24"},
			want:  "[{b 10.0.0.1} {b 10.0.0.2}]"},
		{name: "one host with only IPv6",
			hosts: []string{"a=10.0.0.1/24 a=fd00::1/64", "b=fd01::2/64"},
			want:  "[{a fd00::1} {b fd01::2}]"},
		{name: "one machine under two names",
			hosts: []string{"eth0=10.0.0.1/24", "eth0=10.0.0.1/24"},
			want:  "[{lo 127.0.0.1} {lo 127.0.0.1}]"},
		{name: "one machine with a filter", filter: "eth0",
			hosts: []string{"eth0=10.0.0.1/24"}, want: "[{eth0 10.0.0.1}]"},
		{name: "one machine twice beside another",
			hosts: []string{"eth0=10.0.0.1/24", "eth0=10.0.0.2/24", "eth0=10.0.0.1/24"},
			want:  "[{eth0 10.0.0.1} {eth0 10.0.0.2} {eth0 10.0.0.1}]"},
		{name: "by name", filter: "eth0", hosts: twoNetworks, want: "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "by pattern", filter: "e*", hosts: twoNetworks, want: "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "by subnet", filter: "10.0.0.9/16", hosts: twoNetworks, want: "[{eth0 10.0.0.1} {eth0 10.0.0.2}]"},
		{name: "in the user's order", filter: "eth0, ib0", hosts: twoNetworks, want: "[{eth0 10.0.0.1 ib0} {eth0 10.0.0.2 ib0}]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLab(c.hosts...)
			if c.fails != nil {
				l.fails = c.fails
			}
			got, err := l.choose(t, c.filter)
			if err != nil || strings.NewReplacer("  }", "}", " }", "}").Replace(fmt.Sprint(got)) != c.want {
				t.Errorf("got %v, %v; want %s", got, err, c.want)
			}
		})
	}
}

func TestChooseExplainsFailure(t *testing.T) {
	three := []string{"eth0=10.0.0.1/24", "eth0=10.0.0.2/24", "eth0=10.0.0.3/24 ib0=10.1.0.3/24"}
	for _, c := range []struct {
		name, filter string
		hosts        []string
		fails        func(int, string) Outcome
		want         string
	}{
		{name: "a host that admits nobody", hosts: three, fails: blocked("10.0.0.3", "10.1."),
			want: "n[1-2] cannot reach n3\n  n3 at 10.0.0.3 (eth0): no answer\n  n3 at 10.1.0.3 (ib0): no answer\nAllow TCP"},
		{name: "a host that reaches nobody", hosts: three,
			fails: func(from int, _ string) Outcome { return []Outcome{"network is unreachable", reached, reached}[from] },
			want:  "n1 cannot reach n[2-3]\n  n2 at 10.0.0.2 (eth0): network is unreachable\nAllow TCP"},
		{name: "no address that suits everybody", hosts: three,
			fails: func(from int, address string) Outcome {
				return blocked([]string{"10.0.0.3", "10.1.0.3", "none"}[from])(from, address)
			},
			want: "no one address of n3 is reached by all of n[1-2]\n" +
				"  n3 at 10.0.0.3 (eth0): no answer, tried by n1\n  n3 at 10.1.0.3 (ib0): no answer, tried by n2\n"},
		{name: "a filter that matches nothing", hosts: three, filter: "ib0", fails: blocked(),
			want: "--network-interface ib0 matches nothing that is up on n[1-2]\n  n1 has lo 127.0.0.1/8\n  n1 has eth0 10.0.0.1/24\n"},
		{name: "a filter that picks the docker bridge", filter: "br0", fails: blocked(),
			hosts: []string{"eth0=10.0.0.1/24 br0=172.17.0.1/16", "eth0=10.0.0.2/24 br0=172.17.0.1/16"},
			want:  "n2 at 172.17.0.1 (br0): connection refused; not its address alone\n"},
		{name: "only loopback", hosts: []string{"eth0=10.0.0.1/24", " "}, fails: blocked(),
			want: "no network interface but loopback is up on n2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLab(c.hosts...)
			l.fails = c.fails
			guesses, err := l.choose(t, c.filter)
			if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), c.want) || len(guesses) != len(c.hosts) {
				t.Errorf("got %v and:\n%v\nwant:\n%s", guesses, err, c.want)
			}
		})
	}
}

func bigLab(n int) *lab {
	specs := make([]string, n)
	for i := range specs {
		specs[i] = fmt.Sprintf("br0=172.17.0.1/16 eth0=10.0.%[1]d.%[2]d/16@1000 ib0=10.1.%[1]d.%[2]d/16@100000", i/250, i%250+1)
	}
	return newLab(specs...)
}

func TestWorkIsOneRoundAndLinearInHosts(t *testing.T) {
	for n, peers := range map[int]int{2: 1, allPairs: allPairs - 1, allPairs + 1: fanOut, 1250: fanOut} {
		l := bigLab(n)
		if _, err := l.choose(t, ""); err != nil || l.calls != n {
			t.Errorf("%d hosts: %d calls, %v", n, l.calls, err)
		}
		for i := range n {
			if got := len(l.dialledBy[i]); got != peers || l.dialledBy[i][i] {
				t.Fatalf("%d hosts: host %d was dialled by %v, want %d others", n, i, l.dialledBy[i], peers)
			}
		}
	}
}

func TestLargeJobNoticesOneBadHost(t *testing.T) {
	l := bigLab(1250)
	l.fails = blocked("10.1.3.250")
	got, err := l.choose(t, "")
	if err != nil || slices.ContainsFunc(got, func(c Choice) bool { return c.Interface != "eth0" }) {
		t.Errorf("not all on eth0: %v", err)
	}
	l.fails = func(from int, address string) Outcome {
		if from == 999 {
			return silent
		}
		return blocked("10.1.3.250", "10.0.3.250")(from, address)
	}
	_, err = l.choose(t, "")
	if err == nil || !strings.Contains(err.Error(), "cannot reach n1000\n") || !strings.Contains(err.Error(), "n1000 cannot reach") ||
		strings.Count(err.Error(), "\n") > 10 {
		t.Errorf("want a short message that blames n1000 both ways, got:\n%v", err)
	}
}

func TestSlowAddressIsUsedWhenNothingElseWorks(t *testing.T) {
	l := newLab("a=10.0.0.1/24 b=10.1.0.1/24", "a=10.0.0.2/24", "a=10.0.0.3/24")
	l.fails = func(from int, address string) Outcome {
		if address == "10.1.0.1" && from == 2 {
			return "no route to host"
		}
		return reached
	}
	got, err := Choose(t.Context(), l.hosts, Filter{}, func(ctx context.Context, from int, request Request) (Result, error) {
		result, err := l.check(ctx, from, request)
		for i, target := range request.Targets {
			if len(target.Addresses) == 2 && !request.WaitForSilent {
				result.Outcomes[i] = [][]Outcome{1: {outrun, reached}, 2: {reached, "no route to host"}}[from]
			}
		}
		return result, err
	})
	if err != nil || got[0].Address != "10.0.0.1" {
		t.Errorf("got %v, %v", got, err)
	}
}

// Whatever is blocked, Choose succeeds exactly when each host has an address
// that all the others reach, and returns only such addresses.
func TestChoiceIsSoundAndComplete(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 500 {
		l := bigLab(2 + random.IntN(4))
		broken := map[string]Outcome{}
		for range random.IntN(8) {
			key := fmt.Sprintf("%d 10.%d.0.%d", random.IntN(len(l.hosts)), random.IntN(2), 1+random.IntN(len(l.hosts)))
			broken[key] = []Outcome{silent, stranger}[random.IntN(2)]
		}
		l.fails = func(from int, address string) Outcome {
			if outcome, ok := broken[fmt.Sprint(from, " ", address)]; ok {
				return outcome
			}
			return reached
		}
		works := func(to int, address string) bool {
			for from := range l.hosts {
				if from != to && l.fails(from, address) != reached {
					return false
				}
			}
			return strings.HasPrefix(address, "10.")
		}
		got, err := l.choose(t, "")
		possible := true
		for to := range l.hosts {
			possible = possible && (works(to, fmt.Sprint("10.0.0.", to+1)) || works(to, fmt.Sprint("10.1.0.", to+1)))
			if err == nil && !works(to, got[to].Address) {
				t.Fatalf("trial %d: chose %v despite %v", trial, got, broken)
			}
		}
		if possible != (err == nil) {
			t.Fatalf("trial %d: got %v with %v", trial, err, broken)
		}
	}
}

func TestChooseStopsAtABrokenAgent(t *testing.T) {
	lost := errors.New("lost")
	hosts := bigLab(2).hosts
	if _, err := Choose(t.Context(), hosts, Filter{}, func(context.Context, int, Request) (Result, error) { return Result{}, lost }); !errors.Is(err, lost) {
		t.Errorf("got %v", err)
	}
	for _, outcomes := range [][][]Outcome{nil, {{reached}}, {{untried, untried, untried}}} {
		_, err := Choose(t.Context(), hosts, Filter{}, func(context.Context, int, Request) (Result, error) { return Result{Outcomes: outcomes}, nil })
		if err == nil || !strings.Contains(err.Error(), "malformed") {
			t.Errorf("reply %q: got %v", outcomes, err)
		}
	}
}

func TestJoin(t *testing.T) {
	l := newLab("br0=172.17.0.1/16 eth0=10.0.0.1/24", "ib0=10.1.0.2/24@100000 ens5=10.0.0.2/24",
		"br0=172.17.0.1/16 eth0=10.0.0.1/24", "eth0=10.0.0.4/24")
	l.fails = blocked("10.0.0.4")
	var chosen []Choice
	for i, want := range []Choice{{Interface: "eth0", Address: "10.0.0.1"}, {Interface: "ens5", Address: "10.0.0.2"}, {Interface: "eth0", Address: "10.0.0.1"}} {
		got, err := Join(t.Context(), l.hosts[:i], chosen, l.hosts[i], Filter{}, l.check)
		if err != nil || got != want {
			t.Fatalf("host %d: got %v, %v; want %v", i, got, err, want)
		}
		chosen = append(chosen, got)
	}
	if _, err := Join(t.Context(), l.hosts[:3], chosen, l.hosts[3], Filter{}, l.check); err == nil || !strings.Contains(err.Error(), "cannot reach n4") {
		t.Errorf("got %v", err)
	}
	if got, err := Join(t.Context(), nil, nil, newLab("").hosts[0], Filter{}, nil); err != nil || got.Address != "127.0.0.1" {
		t.Errorf("a first host with no network got %v, %v", got, err)
	}
}

func BenchmarkChoose1250(b *testing.B) {
	l := bigLab(1250)
	for b.Loop() {
		if _, err := Choose(b.Context(), l.hosts, Filter{}, l.check); err != nil {
			b.Fatal(err)
		}
	}
}
