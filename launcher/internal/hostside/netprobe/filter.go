package netprobe

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"
)

// Filter limits the addresses that a job may use. The zero value admits all
// but loopback.
type Filter struct {
	terms []term
}

// A term is a subnet, if that is valid, or else a pattern of interface names.
type term struct {
	text   string
	subnet netip.Prefix
}

// ParseFilter reads interface names, patterns such as "ib*", subnets and
// addresses, most wanted first. An element may itself be a list with commas.
func ParseFilter(namesOrSubnets []string) (Filter, error) {
	var filter Filter
	separates := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	for _, text := range strings.FieldsFunc(strings.Join(namesOrSubnets, ","), separates) {
		t, err := parseTerm(text)
		if err != nil {
			return Filter{}, err
		}
		filter.terms = append(filter.terms, t)
	}
	return filter, nil
}

func parseTerm(text string) (term, error) {
	if subnet, err := netip.ParsePrefix(text); err == nil {
		return term{text, subnet}, nil
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		return term{text, netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	if strings.ContainsAny(text[:1], "^=") {
		return term{}, fmt.Errorf("%q is NCCL's notation; list the interfaces or subnets to use, such as eth0 or 10.0.0.0/16", text)
	}
	if _, err := path.Match(text, ""); err != nil || strings.Contains(text, "/") {
		return term{}, fmt.Errorf("%q is neither an interface name, such as eth0, nor a subnet, such as 10.0.0.0/16", text)
	}
	return term{text: text}, nil
}

// admit returns the place of the first term that admits an address, or -1.
func (f Filter) admit(iface string, addr netip.Addr) int {
	if len(f.terms) == 0 && !addr.IsLoopback() {
		return 0
	}
	return slices.IndexFunc(f.terms, func(t term) bool {
		if t.subnet.IsValid() {
			return t.subnet.Contains(addr)
		}
		matched, _ := path.Match(t.text, iface)
		return matched
	})
}

func (f Filter) String() string {
	texts := make([]string, len(f.terms))
	for i, t := range f.terms {
		texts[i] = t.text
	}
	return strings.Join(texts, ",")
}

// Names returns the terms that name one interface outright.
func (f Filter) Names() (names []string) {
	for _, t := range f.terms {
		if !t.subnet.IsValid() && !strings.ContainsAny(t.text, "*?[") {
			names = append(names, t.text)
		}
	}
	return names
}
