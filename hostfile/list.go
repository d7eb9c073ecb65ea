package hostfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// unstated marks the slots of an entry that gives none.
const unstated = -1

// ParseList reads a list such as "a:4,bob@gpu[01-16]:8,[2001:db8::1]:4,b". A
// bare name has one slot, and a repeated host's slots add up.
func ParseList(list string) ([]Host, error) {
	var hosts hostSet
	var found problems
	for _, text := range splitList(list) {
		e, err := parseEntry(text, false)
		if err == nil {
			err = hosts.add(e, 1)
		}
		if err != nil {
			found.add(fmt.Errorf("%s: %w", quote(text), err))
		}
		if found.full() || hosts.full {
			break
		}
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	if len(hosts.list) == 0 {
		return nil, errors.New("the host list is empty; write it as a:4,b:4")
	}
	return hosts.list, nil
}

// An entry is a Host whose name may hold ranges and whose slots may be unstated.
type entry Host

// parseEntry reads [USER@]NAME[:SLOTS]. slotsFollow says that the slots are
// given elsewhere, which settles how to read an IPv6 address without brackets.
func parseEntry(text string, slotsFollow bool) (entry, error) {
	e := entry{Name: text, Slots: unstated}
	if words := strings.FieldsFunc(text, isListSeparator); len(words) > 1 && !strings.Contains(text, ", ") && !strings.Contains(text, "=") {
		return e, fmt.Errorf("separate hosts with commas: %s", quote(strings.Join(words, ",")))
	}
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		e.User, e.Name = text[:at], text[at+1:]
		if err := checkUser(e.User); err != nil {
			return e, err
		}
	}
	colon := strings.LastIndexByte(e.Name, ':')
	if colon < 0 || colon < strings.LastIndexByte(e.Name, ']') {
		return e, nil
	}
	name, slots := e.Name[:colon], e.Name[colon+1:]
	_, shortIsAddress := ipAddress(name)
	if _, ok := ipAddress(e.Name); ok {
		if shortIsAddress && allDigits(slots) && !slotsFollow {
			return e, fmt.Errorf("this IPv6 address is ambiguous; write [%s]:%s or [%s]", name, slots, e.Name)
		}
		return e, nil
	}
	if !shortIsAddress && strings.Contains(name, ":") {
		return e, errors.New("write NAME:SLOTS, or [ADDRESS]:SLOTS for IPv6; an SSH port goes in -p or a hostfile's port=")
	}
	var err error
	e.Name = name
	e.Slots, err = number("slots", slots, 0, MaxRanks)
	return e, err
}

func isListSeparator(c rune) bool { return c == ';' || unicode.IsSpace(c) }

func checkUser(user string) error {
	switch {
	case user == "":
		return errors.New("a user name is missing")
	case user[0] == '-':
		return errors.New("a user name cannot start with '-'")
	case len(user) > maxNameBytes:
		return fmt.Errorf("a user name cannot be longer than %d characters", maxNameBytes)
	}
	// Directory services have names such as ann@example.org and CORP\ann.
	return checkCharacters("a user name", user, `._-@\`)
}

// hostSet gathers hosts in order of first mention. As in DNS, names that
// differ only in letter case are one host.
type hostSet struct {
	list     []Host
	index    map[string]int
	mentions int
	// full says that a limit was passed, so reading on would only repeat the error.
	full bool
}

func (s *hostSet) add(e entry, defaultSlots int) error {
	names, err := expandPattern(e.Name)
	if err != nil {
		return err
	}
	s.mentions += len(names)
	if s.mentions > MaxRanks {
		s.full = true
		return fmt.Errorf("more than %d names, repeats included, which is the limit", MaxRanks)
	}
	if e.Slots == unstated {
		e.Slots = defaultSlots
	}
	if s.index == nil {
		s.index = make(map[string]int, len(names))
	}
	for _, name := range names {
		key := strings.ToLower(name)
		i, seen := s.index[key]
		if !seen {
			i = len(s.list)
			if i == MaxHosts {
				s.full = true
				return errTooManyHosts
			}
			s.index[key] = i
			s.list = append(s.list, Host{Name: name})
		}
		if err := s.list[i].merge(e); err != nil {
			return err
		}
	}
	return nil
}

// merge adds a further mention of the host.
func (h *Host) merge(e entry) error {
	switch {
	case e.User != "" && h.User != "" && e.User != h.User:
		return fmt.Errorf("%s was listed before with the user %s; a host has one login", h.Name, h.User)
	case e.Port != 0 && h.Port != 0 && e.Port != h.Port:
		return fmt.Errorf("%s was listed before with port %d; for two hosts at one address, give each an alias in ssh_config", h.Name, h.Port)
	case h.Slots+e.Slots > MaxRanks:
		return fmt.Errorf("%s has more than %d slots, which is the limit", h.Name, MaxRanks)
	}
	h.User = cmp.Or(h.User, e.User)
	h.Port = cmp.Or(h.Port, e.Port)
	h.Slots += e.Slots
	h.Interface, h.Binding = cmp.Or(h.Interface, e.Interface), cmp.Or(h.Binding, e.Binding)
	h.MaxSlots += e.MaxSlots
	if h.GPUs == nil {
		// A range's hosts share the list. Clipping it makes any append copy it first.
		h.GPUs = slices.Clip(e.GPUs)
		return nil
	}
	for _, gpu := range e.GPUs {
		if !slices.Contains(h.GPUs, gpu) {
			h.GPUs = append(h.GPUs, gpu)
		}
	}
	if len(h.GPUs) > maxGPUs {
		return errTooManyGPUs
	}
	return nil
}
