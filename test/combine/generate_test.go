package combine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A combination has a value for each feature's name.
type combination map[string]string

type setting struct{ feature, value string }

// A pair has its settings in the order of the features.
type pair [2]setting

func (c combination) on(feature string) bool { return c[feature] == "on" }

func (c combination) has(p pair) bool {
	return c[p[0].feature] == p[0].value && c[p[1].feature] == p[1].value
}

// String names the values that are not defaults, as -with takes them.
func (c combination) String() string {
	var settings []string
	for _, f := range features {
		if c[f.name] != f.values[0] || f.name == "event" {
			settings = append(settings, f.name+"="+c[f.name])
		}
	}
	return strings.Join(settings, ",")
}

func (c combination) refusals() []refusal {
	return slices.DeleteFunc(slices.Clone(refusals), func(r refusal) bool { return !c.has(r.pair) })
}

// parse returns only the values that the text names.
func parse(text string) (combination, error) {
	c := combination{}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(word, "=")
		if !slices.ContainsFunc(features, func(f feature) bool { return f.name == name && slices.Contains(f.values, value) }) {
			return nil, fmt.Errorf("%q is not a feature with one of its values", word)
		}
		c[name] = value
	}
	return c, nil
}

// completed returns a copy in which choose has picked each value that was missing.
func (c combination) completed(choose func(values int) int) combination {
	whole := combination{}
	for _, f := range features {
		whole[f.name] = f.values[choose(len(f.values))]
	}
	maps.Copy(whole, c)
	return whole
}

// random draws n combinations that have the given values. Refusals are all much alike,
// so it keeps few of them.
func random(rng *rand.Rand, n int, given combination) (cases []combination) {
	for len(cases) < n {
		if c := given.completed(rng.IntN); len(c.refusals()) == 0 || rng.IntN(15) == 0 {
			cases = append(cases, c)
		}
	}
	return cases
}

func allPairs() (pairs []pair) {
	for i, f := range features {
		for _, g := range features[i+1:] {
			for _, v := range slices.Compact(slices.Clone(f.values)) {
				for _, w := range slices.Compact(slices.Clone(g.values)) {
					pairs = append(pairs, pair{{f.name, v}, {g.name, w}})
				}
			}
		}
	}
	return pairs
}

// tries reports whether the combination puts the pair to the test. A job that is refused
// for another reason says nothing about it.
func (c combination) tries(p pair) bool {
	return c.has(p) && !slices.ContainsFunc(refusals, func(r refusal) bool { return r.pair != p && c.has(r.pair) })
}

// covering returns few combinations that try every pair. Each is the best of many draws
// for a pair that is still missing, less the features that would only make it slower.
func covering(rng *rand.Rand) (cases []combination) {
	for missing := allPairs(); len(missing) > 0; {
		p := missing[0]
		given := combination{p[0].feature: p[0].value, p[1].feature: p[1].value}
		var best combination
		most := 0
		consider := func(c combination) {
			count := 0
			for _, other := range missing {
				if c.tries(other) {
					count++
				}
			}
			if c.tries(p) && count >= most {
				best, most = c, count
			}
		}
		for draws := 0; draws < 100 || best == nil; draws++ {
			consider(given.completed(rng.IntN))
		}
		for _, f := range features {
			for _, value := range slices.Backward(f.values) {
				changed := maps.Clone(best)
				changed[f.name] = value
				consider(changed)
			}
		}
		cases = append(cases, best)
		missing = slices.DeleteFunc(missing, best.tries)
	}
	return cases
}

func TestEveryPairIsTried(t *testing.T) {
	// This counts by itself, so that a fault in allPairs or tries cannot hide a gap.
	ran, refused := map[pair]bool{}, map[pair]bool{}
	for _, c := range covering(generator()) {
		if reasons := c.refusals(); len(reasons) == 1 {
			refused[reasons[0].pair] = true
		} else if len(reasons) == 0 {
			for f, v := range c {
				for g, w := range c {
					ran[pair{{f, v}, {g, w}}] = true
				}
			}
		}
	}
	for i, f := range features {
		for _, g := range features[i+1:] {
			for _, v := range f.values {
				for _, w := range g.values {
					if p := (pair{{f.name, v}, {g.name, w}}); !ran[p] && !refused[p] {
						t.Errorf("no case tries %v", p)
					}
				}
			}
		}
	}
	if len(refused) != len(refusals) {
		t.Errorf("the cases try %d of the %d refusals", len(refused), len(refusals))
	}
}

func TestASeedOrANameRepeatsACase(t *testing.T) {
	again := random(generator(), 50, nil)
	for i, c := range random(generator(), 50, nil) {
		given, err := parse(c.String())
		if named := given.completed(defaults); err != nil || !maps.Equal(c, named) || !maps.Equal(c, again[i]) {
			t.Errorf("%v came back as %v by its seed, and as %v by its name (%v)", c, again[i], named, err)
		}
	}
}

func defaults(int) int { return 0 }
