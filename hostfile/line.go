package hostfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
)

// settings are a line's KEY=VALUE words, under each key's usual spelling.
type settings map[string]string

// addLine reads "HOSTS [KEY=VALUE ...]", where HOSTS is as in ParseList.
func addLine(hosts *hostSet, line string, defaultSlots int) error {
	words := splitWords(line)
	if strings.Contains(words[0], "=") {
		return errors.New(`start with a host name, then a space, as in "a slots=4"`)
	}
	given, errs := parseSettings(words[1:])
	common, valueErrs := given.values()
	errs = append(errs, valueErrs...)
	for _, text := range splitList(words[0]) {
		e, err := parseEntry(text, common.Slots != unstated)
		if err == nil {
			err = e.apply(common)
		}
		if err == nil {
			err = hosts.add(e, defaultSlots)
		}
		if err != nil {
			errs = append(errs, err)
			break
		}
	}
	return errors.Join(errs...)
}

// splitWords splits at white space, except around "=", which Open MPI allows,
// and inside lists such as "gpus=0, 1".
func splitWords(line string) []string {
	fields := strings.Fields(line)
	var words []string
	start := 0
	for i, field := range fields {
		if i+1 < len(fields) {
			next := fields[i+1]
			if next[0] == '=' || next[0] == ',' || strings.ContainsAny(field[len(field)-1:], "=,") && !strings.Contains(next, "=") {
				continue
			}
		}
		words = append(words, strings.Join(fields[start:i+1], ""))
		start = i + 1
	}
	return words
}

func parseSettings(words []string) (settings, []error) {
	given := settings{}
	var errs []error
	for _, word := range words {
		spelt, value, hasValue := strings.Cut(word, "=")
		key, known := usualKey(spelt)
		_, repeated := given[key]
		switch {
		case !hasValue && allDigits(word):
			errs = append(errs, fmt.Errorf("if %s is the number of slots, write slots=%[1]s", word))
		case !hasValue:
			errs = append(errs, fmt.Errorf("%s is not a setting such as slots=4; put each host on its own line", quote(word)))
		case !known:
			errs = append(errs, unknownKey(spelt))
		case repeated:
			errs = append(errs, fmt.Errorf("%s= is given twice", key))
		default:
			given[key] = strings.TrimSuffix(value, ",")
		}
		if len(errs) == maxProblems {
			break
		}
	}
	return given, errs
}

var keys = []string{"slots", "max_slots", "port", "user", "gpus", "ifhn", "binding"}

// usualKey knows the synonyms of Open MPI's hostfile parser.
func usualKey(spelt string) (key string, known bool) {
	key = strings.ReplaceAll(strings.ToLower(spelt), "-", "_")
	switch key {
	case "slots", "cpu", "count":
		return "slots", true
	case "max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max":
		return "max_slots", true
	case "user", "username", "user_name":
		return "user", true
	}
	return key, slices.Contains(keys, key)
}

func unknownKey(spelt string) error {
	for _, key := range keys {
		if smetrics.WagnerFischer(strings.ToLower(spelt), key, 1, 1, 1) <= 2 {
			return fmt.Errorf("unknown key %s; did you mean %s?", quote(spelt), key)
		}
	}
	return fmt.Errorf("unknown key %s; the keys are %s", quote(spelt), strings.Join(keys, ", "))
}

// values converts the settings. The errors are for errors.Join, and may include nils.
func (s settings) values() (e entry, errs []error) {
	count := func(key string, absent, lowest, highest int) int {
		text, ok := s[key]
		if !ok {
			return absent
		}
		n, err := number(key, text, lowest, highest)
		if err != nil {
			errs = append(errs, err)
			return absent
		}
		return n
	}
	e.Slots = count("slots", unstated, 0, MaxRanks)
	e.MaxSlots = count("max_slots", 0, 0, MaxRanks)
	e.Interface, e.Binding = s["ifhn"], s["binding"]
	e.Port = count("port", 0, 1, 65535)
	if user, ok := s["user"]; ok {
		e.User = user
		errs = append(errs, checkUser(user))
	}
	if list, ok := s["gpus"]; ok {
		gpus, err := ParseGPUs(list)
		e.GPUs = gpus
		errs = append(errs, err)
	}
	return e, errs
}

// apply completes an entry with its line's settings.
func (e *entry) apply(common entry) error {
	if common.User != "" {
		if e.User != "" && e.User != common.User {
			return fmt.Errorf("the user is given as both %s and %s", e.User, quote(common.User))
		}
		e.User = common.User
	}
	if common.Slots != unstated {
		if e.Slots != unstated && e.Slots != common.Slots {
			return fmt.Errorf("the slots are given as both %d and %d; an SSH port is written port=N", e.Slots, common.Slots)
		}
		e.Slots = common.Slots
	}
	// As in Open MPI, max_slots alone sets the slots, and max_slots=0 is no limit.
	maxSlots := common.MaxSlots
	if maxSlots > 0 && e.Slots == unstated {
		e.Slots = maxSlots
	}
	if maxSlots > 0 && e.Slots > maxSlots {
		return fmt.Errorf("%d slots are more than max_slots=%d", e.Slots, maxSlots)
	}
	e.Port, e.GPUs, e.MaxSlots = common.Port, common.GPUs, maxSlots
	e.Interface, e.Binding = common.Interface, common.Binding
	return nil
}
