package ports

import (
	"net"
	"strconv"
	"strings"
	"testing"
)

func TestNoTwoOwnersAreGivenOnePort(t *testing.T) {
	owners := map[int]int{}
	for owner := range 4 {
		var claims Claims
		t.Cleanup(claims.Release)
		picked, err := claims.Pick(150) // Without claims, about 14 of these would repeat.
		if err != nil {
			t.Fatal(err)
		}
		for _, port := range picked {
			if other, given := owners[port]; given {
				t.Fatalf("owners %d and %d both got port %d", other, owner, port)
			}
			owners[port] = owner
		}
	}
}

func TestAChosenPortIsRefusedWhileItIsClaimedOrListenedOn(t *testing.T) {
	var first, second, inner Claims
	defer first.Release()
	defer second.Release()
	defer inner.Release()
	picked, err := first.Pick(1)
	if err != nil {
		t.Fatal(err)
	}
	port := picked[0]
	check := func(what string, err error, want string) {
		t.Helper()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", what, err, want)
		}
	}
	rank := []string{"GORUN_JOB_ID=outer", "MASTER_PORT=" + strconv.Itoa(port)}
	check("its owner", first.Take(port, nil), "")
	check("another job", second.Take(port, nil), "another job")
	check("a rank that passes it on", inner.Take(port, rank), "")
	check("a second such rank", second.Take(port, rank), "another job")

	first.Release()
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		t.Fatal(err)
	}
	check("under a listener", second.Take(port, nil), "another program")
	_ = listener.Close()
	check("once it is free", second.Take(port, nil), "")
}
