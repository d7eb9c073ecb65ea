package main

import (
	"math/rand/v2"
	"testing"
)

func TestNoLineIsLostOrDoubled(t *testing.T) {
	for i, blow := range blows {
		t.Run(string(blow), func(t *testing.T) {
			t.Parallel()
			trial{rng: rand.New(rand.NewPCG(1, uint64(i))), blow: blow, early: i%2 == 1, restart: i >= 2}.run(t)
		})
	}
}

func TestTheCheckFindsEachFault(t *testing.T) {
	for output, right := range map[string]bool{
		"x 1\ny 1\nx 2\n": true, "x 1\n": false, "x 2\n": false, "x 1\nx 1\nx 2\n": false, "x 1\nx 2\nx 2\n": false, "x 1\nx 2": false,
	} {
		if err := checkLines(output, "x", 2); (err == nil) != right {
			t.Errorf("%q: %v", output, err)
		}
	}
}
