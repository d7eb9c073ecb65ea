// Package placeholder fills in the names in braces, such as {rank}, that a user's command
// may hold. Braces are common in arguments, as in JSON, so it leaves all others as they are.
package placeholder

import (
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// These are the names that do not belong to a service.
const (
	Rank           = "rank"
	LocalRank      = "local_rank"
	WorldSize      = "world_size"
	LocalWorldSize = "local_world_size"
	Nodes          = "nnodes"
	NodeRank       = "node_rank"
	MasterAddr     = "master_addr"
	MasterPort     = "master_port"
	HostAddr       = "host_addr"
)

// A service's placeholder is the service's name, a dot, and one of these.
const (
	Addr = "addr"
	Port = "port"
)

// pattern takes in a dollar sign and doubled braces, as either changes the meaning.
var pattern = lazy.Regexp(`\{\{[\w.-]+\}\}|\$?\{[\w.-]+\}`)

// Values maps each name, without its braces, to what replaces it.
type Values map[string]string

// Names returns the names that stand in single braces in the words. A shell's ${name} does not
// count.
func Names(words ...string) (names []string) {
	for _, word := range words {
		for _, match := range pattern().FindAllString(word, -1) {
			if match[0] == '{' && match[1] != '{' {
				names = append(names, strings.Trim(match, "{}"))
			}
		}
	}
	return names
}

// Expand replaces each {name} that has a value. Doubled braces around such a name, or
// around one that looks like a service's, stand for single ones. An IPv6 address that is
// followed by a colon, and so by a port, is put in brackets.
func (v Values) Expand(text string) string {
	var out strings.Builder
	done := 0
	for _, at := range pattern().FindAllStringIndex(text, -1) {
		match := text[at[0]:at[1]]
		name := strings.Trim(match, "{}")
		value, known := v[name]
		switch {
		case match[1] == '{' && match[0] == '{' && (known || OfService(name)):
			value = "{" + name + "}"
		case !known:
			continue
		case strings.Contains(value, ":") && strings.HasPrefix(text[at[1]:], ":"):
			value = "[" + value + "]"
		}
		out.WriteString(text[done:at[0]] + value)
		done = at[1]
	}
	return out.String() + text[done:]
}

// ExpandAll returns a copy of the words, with each expanded.
func (v Values) ExpandAll(words []string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, v.Expand(word))
	}
	return expanded
}

// Meant returns the placeholder from which a name differs only in case or dashes, or "".
func Meant(name string) string {
	plain := strings.ToLower(strings.ReplaceAll(name, "-", "_"))
	if plain == name || !slices.Contains([]string{Rank, LocalRank, WorldSize, LocalWorldSize, Nodes, NodeRank, MasterAddr, MasterPort, HostAddr}, plain) {
		return ""
	}
	return plain
}

// OfService reports whether a name asks for some service's address or port.
func OfService(name string) bool {
	_, field, _ := strings.Cut(name, ".")
	return field == Addr || field == Port
}
