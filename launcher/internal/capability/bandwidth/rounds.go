package bandwidth

import (
	"cmp"
	"slices"
	"sync"
)

// Speed is one host's best result with any partner.
type Speed struct {
	// Rate and Median, which is of all hosts' rates, are in bytes a second.
	Rate   float64 `json:"bytes_per_second"`
	Median float64 `json:"median_bytes_per_second"`
	// Slow says that Rate is under half of Median, even with the fastest partners.
	Slow bool `json:"slow"`
	// Error says why the host has no Rate.
	Error string `json:"error,omitempty"`
}

// A Test measures a pair of hosts, by their indexes.
type Test func(a, b int) (rate float64, err error)

// retests is how many of the fastest hosts a slow one is tried with.
const retests = 3

// Measure tests each of two or more hosts with both its neighbours, in two or three
// rounds of pairs at once. A pair is as slow as its slower host, so one good result
// clears a host, and those with none are tried again with the fastest.
func Measure(hosts int, test Test) []Speed {
	speeds := make([]Speed, hosts)
	round := func(pairs [][2]int) {
		var group sync.WaitGroup
		for _, pair := range pairs {
			group.Go(func() {
				rate, err := test(pair[0], pair[1])
				for _, i := range pair {
					speeds[i].Rate = max(speeds[i].Rate, rate)
					if speeds[i].Rate > 0 {
						speeds[i].Error = ""
					} else if err != nil {
						speeds[i].Error = err.Error()
					}
				}
			})
		}
		group.Wait()
	}
	var ring [3][][2]int
	for i := range hosts {
		turn := i % 2
		if i == hosts-1 && turn == 0 {
			turn = 2 // its neighbour, the first host, is busy in the first round
		}
		ring[turn] = append(ring[turn], [2]int{i, (i + 1) % hosts})
	}
	for _, pairs := range ring {
		round(pairs)
	}

	// The median is fixed here, since retests have more of the network to themselves.
	byRate := make([]int, hosts)
	for i := range byRate {
		byRate[i] = i
	}
	slices.SortStableFunc(byRate, func(a, b int) int { return cmp.Compare(speeds[b].Rate, speeds[a].Rate) })
	median := speeds[byRate[(hosts-1)/2]].Rate
	slow := func(i int) bool { return speeds[i].Rate < median/2 }
	fast := byRate[:(hosts+1)/2]
	for turn := range retests {
		var pairs [][2]int
		for _, i := range byRate {
			if slow(i) {
				pairs = append(pairs, [2]int{i, fast[(len(pairs)+turn)%len(fast)]})
			}
		}
		round(pairs)
	}
	for i := range speeds {
		speeds[i].Median, speeds[i].Slow = median, slow(i)
	}
	return speeds
}
