package placeholder

import (
	"slices"
	"testing"
)

func TestExpand(t *testing.T) {
	values := Values{Rank: "3", HostAddr: "fd00::1", "my-gen.addr": "10.0.0.1", "my-gen.port": "20000"}
	for text, want := range map[string]string{
		"--rank={rank}{rank}":                "--rank=33",
		"http://{my-gen.addr}:{my-gen.port}": "http://10.0.0.1:20000",
		"{host_addr}:80 [{host_addr}]:80":    "[fd00::1]:80 [fd00::1]:80",
		"--host={host_addr}":                 "--host=fd00::1",
		`{"a":{"rank":{rank}}}`:              `{"a":{"rank":3}}`,
		"{{rank}} {{self.port}} {{name}}":    "{rank} {self.port} {{name}}",
		"${rank} {} {step} {rank:02d} {rank": "${rank} {} {step} {rank:02d} {rank",
		"{RANK} { rank } \xff{rank}":         "{RANK} { rank } \xff3",
	} {
		if got := values.Expand(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	got := Names("{a.port}:{rank}", "${b.port} {{c.port}}", `{"d":1}`)
	if want := []string{"a.port", "rank"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
