package hostfile

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want one with %q", quote(input), err, want)
	}
}

func TestParseList(t *testing.T) {
	for list, want := range map[string][]Host{
		"a:4,b":                   {{Name: "a", Slots: 4}, {Name: "b", Slots: 1}},
		" a:4 , b:0,":             {{Name: "a", Slots: 4}, {Name: "b"}},
		"a:010":                   {{Name: "a", Slots: 10}},
		"bob@a:2,b,A:3":           {{Name: "a", User: "bob", Slots: 5}, {Name: "b", Slots: 1}},
		"ann@corp.org@a":          {{Name: "a", User: "ann@corp.org", Slots: 1}},
		"bob@[2001:db8::1]:4":     {{Name: "2001:db8::1", User: "bob", Slots: 4}},
		"::1,[fe80::1%eth0]":      {{Name: "::1", Slots: 1}, {Name: "fe80::1%eth0", Slots: 1}},
		"g[09-10, 3].x:8":         {{Name: "g09.x", Slots: 8}, {Name: "g10.x", Slots: 8}, {Name: "g3.x", Slots: 8}},
		"10.0.0.[1-2]:2":          {{Name: "10.0.0.1", Slots: 2}, {Name: "10.0.0.2", Slots: 2}},
		"localhost:2,127.0.0.1:2": {{Name: "localhost", Slots: 2}, {Name: "127.0.0.1", Slots: 2}},
	} {
		got, err := ParseList(list)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", list, err, diff)
		}
	}
}

func TestParseListRefuses(t *testing.T) {
	for list, want := range map[string]string{
		"":                                "is empty",
		"a,,b":                            "name is missing",
		":4":                              "name is missing",
		"a:":                              "whole number",
		"a:-1":                            "whole number",
		"a:+1":                            "whole number",
		"a:99999999999999999999":          "whole number",
		"a:22:4":                          "port",
		"a:1 b:1":                         `commas: "a:1,b:1"`,
		"a:1;b:1":                         `commas: "a:1,b:1"`,
		"-oProxyCommand":                  "cannot start with '-'",
		"bob@-v":                          "cannot start with '-'",
		"-l@a":                            "cannot start with '-'",
		"@a":                              "user name is missing",
		"$(id)":                           "cannot contain '$'",
		"`id`@a":                          "cannot contain '`'",
		"[fe80::1%$x]":                    "not a number",
		"nœud":                            `'\u0153'`,
		"2001:db8::1:4":                   "write [2001:db8::1]:4 or [2001:db8::1:4]",
		"ann@a,bob@a":                     "listed before with the user ann",
		"n[1-":                            "not closed",
		"n1]":                             "cannot contain ']'",
		"n[]":                             "not a number",
		"n[a-c]":                          "not a number",
		"n[[1]]":                          "not a number",
		"n[3-1]":                          "backwards",
		"n[1-010]":                        "padded differently",
		"n[1-99999999]":                   "more than 100000 hosts",
		"n[0-999]x[0-999]":                "more than 100000 hosts",
		"a[1-60000],b[1-60000]":           "more than 100000 hosts",
		"n[1-99999999999999999999]":       "18 digits",
		"a:1000000,a":                     "more than 1000000 slots",
		strings.Repeat("x", 254):          "longer than 253",
		strings.Repeat("n[1-9999],", 101): "repeats included",
	} {
		_, err := ParseList(list)
		wantError(t, list, err, want)
	}
}

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"solo,r7-[09-10],g[002,005]": "solo r7-09 r7-10 g002 g005",
		"r[1-2]n[9-10]-ib":           "r1n9-ib r1n10-ib r2n9-ib r2n10-ib",
		"n[99-100],n99,[::1]":        "n99 n100 n99 ::1",
	} {
		if got, err := Expand(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, %v; want %q", list, got, err, want)
		}
	}
	for list, want := range map[string]string{"a:4": "cannot contain ':'", "a[1-60000],b[1-60000]": "more than 100000"} {
		_, err := Expand(list)
		wantError(t, list, err, want)
	}
}

func TestFold(t *testing.T) {
	for names, want := range map[string]string{
		"":                            "",
		"x n03 n01 n02 n01":           "n[01-03],x",
		"n10 n9 n1 n12":               "n[1,9-10,12]",
		"n1-ib0 n2-ib0":               "n[1-2]-ib0",
		"r1n1 r1n2 r2n1 r2n2":         "r1n[1-2],r2n[1-2]",
		"10.0.0.1 10.0.0.2 ::1 ::2 a": "10.0.0.[1-2],::1,::2,a",
	} {
		if got := Fold(strings.Fields(names)); got != want {
			t.Errorf("%q: got %q, want %q", names, got, want)
		}
	}
}

func TestFormatIsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	shapes := []string{"n%d", "n%02d", "r1n%d", "r%dn1.x", "%d", "10.0.0.%d", "fd00::%d", "n1234567890123456789%d"}
	for range 2000 {
		var hosts []Host
		var names []string
		shape, n := 0, 0
		for range 1 + random.IntN(20) {
			n++
			if random.IntN(4) == 0 {
				shape, n = random.IntN(len(shapes)), random.IntN(110)
			}
			if name := fmt.Sprintf(shapes[shape], n); !slices.Contains(names, name) {
				names, hosts = append(names, name), append(hosts, Host{Name: name, Slots: random.IntN(8) / 7})
			}
		}
		checkRoundTrips(t, hosts)
	}
}

func checkRoundTrips(t *testing.T, hosts []Host) {
	t.Helper()
	var plain []Host
	var names []string
	for _, host := range hosts {
		plain, names = append(plain, Host{Name: host.Name, Slots: host.Slots}), append(names, host.Name)
	}
	back, err := ParseList(Format(hosts))
	same := func(a, b Host) bool { return a.Name == b.Name && a.Slots == b.Slots }
	if err != nil || !slices.EqualFunc(plain, back, same) {
		t.Fatalf("Format gave %q: %v\n%s", Format(hosts), err, cmp.Diff(plain, back))
	}
	unfolded, err := Expand(Fold(names))
	slices.Sort(names)
	slices.Sort(unfolded)
	if err != nil || !slices.Equal(names, unfolded) {
		t.Fatalf("Fold gave %q for %q: %v", Fold(names), names, err)
	}
}

func TestTenThousandHostsStayShort(t *testing.T) {
	const list = "n[00001-10000]:8,x:2"
	hosts, err := ParseList(list)
	if got := Format(hosts); err != nil || len(hosts) != 10001 || got != list {
		t.Errorf("got %d hosts, %s, %v", len(hosts), quote(got), err)
	}
}

func TestParseGPUs(t *testing.T) {
	for list, want := range map[string]string{
		"3,1":                        "3 1",
		"0-2, 07,":                   "0 1 2 7",
		"GPU-8932f9,mig-GPU-1a/11/0": "GPU-8932f9 MIG-GPU-1a/11/0",
	} {
		if got, err := ParseGPUs(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, %v; want %q", list, got, err, want)
		}
	}
	for list, want := range map[string]string{
		"": "not a GPU", "-1": "not a GPU", "3-1": "not a GPU", "0,,1": "not a GPU", "all": "not a GPU",
		"0-99999": "0 to 255", "0-2,1": "GPU 1 is listed twice", "GPU-$x": "cannot contain", "0-255,GPU-a": "more than 256",
	} {
		_, err := ParseGPUs(list)
		wantError(t, list, err, want)
	}
}

func FuzzParseList(f *testing.F) {
	for _, seed := range []string{"a:4,b", "bob@[2001:db8::1]:4,", "r[1-2]n[08-10,3].x:0", "[fe80::1%eth0],::1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		if hosts, err := ParseList(list); err == nil {
			checkHarmless(t, hosts)
			checkRoundTrips(t, hosts)
		}
	})
}

func checkHarmless(t *testing.T, hosts []Host) {
	t.Helper()
	for _, host := range hosts {
		for _, word := range append([]string{host.Name, host.User}, host.GPUs...) {
			if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t\r\n\x00$`'\";&|<>()[]{}*?!#,=") {
				t.Fatalf("accepted %q", word)
			}
		}
		if host.Name == "" || host.Slots < 0 || host.Slots > MaxRanks || host.Port < 0 || host.Port > 65535 {
			t.Fatalf("accepted %+v", host)
		}
	}
}
