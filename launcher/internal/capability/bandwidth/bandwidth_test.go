package bandwidth

import (
	"math/rand/v2"
	"sync"
	"testing"
)

func TestExactlyTheSlowHostsAreNamed(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		hosts := 3 + random.IntN(40)
		slow := map[int]bool{}
		for range random.IntN(2 + hosts/8) {
			slow[random.IntN(hosts)] = true
		}
		var mu sync.Mutex
		// One healthy host is unlucky in both its first tests.
		unlucky, tests := random.IntN(hosts), map[int]int{}
		speeds := Measure(hosts, func(a, b int) (float64, error) {
			mu.Lock()
			defer mu.Unlock()
			tests[a]++
			tests[b]++
			if slow[a] || slow[b] || hosts > 8 && (a == unlucky || b == unlucky) && tests[unlucky] <= 2 {
				return 20, nil
			}
			return float64(80 + (a*b)%40), nil
		})
		for i, speed := range speeds {
			if speed.Slow != slow[i] {
				t.Fatalf("seed %d: host %d of %d has %+v, and the slow are %v", seed, i, hosts, speed, slow)
			}
		}
	}
}

func TestAServerAnswersOnlyItsToken(t *testing.T) {
	server, err := Answer(Request{Listen: "127.0.0.1"})
	if err != nil {
		t.Fatal(err)
	}
	stranger := server
	stranger.Token = "x" + server.Token[1:]
	if _, err := Answer(Request{Peer: stranger}); err == nil {
		t.Error("a wrong token got a test")
	}
	if result, err := Answer(Request{Peer: server}); err != nil || result.Rate <= 0 {
		t.Errorf("got %+v, %v", result, err)
	}
}
