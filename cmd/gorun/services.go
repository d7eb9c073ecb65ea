package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher"
)

// splitService takes a flag's NAME=VALUE apart.
func splitService(text string) (name, value string, _ error) {
	name, value, _ = strings.Cut(text, "=")
	if strings.ContainsAny(name, " \t") || name == "" || strings.TrimSpace(value) == "" {
		return "", "", errors.New("want a service's name, = and a value, as one word; put it in quotes")
	}
	return name, value, nil
}

// addService takes a --service. The services start in the order of these flags, wherever the
// other flags about them stand.
func (r *request) addService(text string) error {
	name, command, err := splitService(text)
	if err != nil {
		return err
	}
	words, err := splitWords(command)
	if err != nil {
		return err
	}
	all, s := &r.options.Services, launcher.Service{Name: name}
	if i := slices.IndexFunc(*all, func(s launcher.Service) bool { return s.Name == name && s.Command == nil }); i >= 0 {
		s = (*all)[i]
		*all = slices.Delete(*all, i, i+1)
	}
	for len(words) > 0 && isAssignment(words[0]) {
		s.Env = append(s.Env, words[0])
		words = words[1:]
	}
	s.Command = words
	*all = append(*all, s)
	return nil
}

// ofService returns the setter of a flag that fills one field of the service that it names.
func (r *request) ofService(field func(*launcher.Service) *string) func(string) error {
	return func(text string) error {
		name, value, err := splitService(text)
		if err != nil {
			return err
		}
		all := &r.options.Services
		i := slices.IndexFunc(*all, func(s launcher.Service) bool { return s.Name == name })
		if i < 0 {
			i = len(*all)
			*all = append(*all, launcher.Service{Name: name})
		}
		*field(&(*all)[i]) = value
		return nil
	}
}
