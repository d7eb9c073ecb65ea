package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gorun/gorun/launcher"
)

// maxKeyBytes is YAML's own limit on a plain key. An alias could repeat a
// longer one thousands of times.
const maxKeyBytes = 1024

// maxTagDirectives bounds the YAML parser's time, as it compares each %TAG with all earlier ones.
const maxTagDirectives = 100

// configReader applies one of Horovod's YAML files to a request.
type configReader struct {
	*request
	path string
	// sections holds each key's flag, by the section's name and then by the key.
	sections map[string]map[string]*flag
}

// readConfig applies the file's settings, except those that a flag has given.
func (r *request) readConfig(path string) {
	content, err := readSettingsFile(path)
	if err != nil {
		r.fail(fmt.Errorf("--config-file: %w", err))
		return
	}
	c := configReader{r, path, map[string]map[string]*flag{}}
	for _, f := range r.table.flags() {
		if section, key, ok := strings.Cut(f.setting.key, "."); ok {
			if c.sections[section] == nil {
				c.sections[section] = map[string]*flag{}
			}
			c.sections[section][key] = f
		}
	}
	root, err := parseYAML(content)
	if err != nil {
		r.fail(fmt.Errorf("%s: %w", path, err))
		return
	}
	for _, e := range c.entries("the file", root) {
		switch {
		case e.key.Value == "controller":
			c.readController(e)
		case c.sections[e.key.Value] != nil:
			c.readSection(e)
		default:
			c.warnUnknown(e, append(slices.Sorted(maps.Keys(c.sections)), "controller"))
		}
	}
}

// parseYAML returns the file's only document, or nil for an empty file.
func parseYAML(content string) (*yaml.Node, error) {
	if strings.Count(content, "%TAG") > maxTagDirectives {
		return nil, fmt.Errorf("it is over the limit of %d %%TAG directives", maxTagDirectives)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(content)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explainSyntax(content, err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d starts a second document; keep one", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// explainSyntax names the causes that the parser leaves obscure.
func explainSyntax(content string, err error) error {
	for i, line := range strings.Split(content, "\n") {
		line, _, _ = strings.Cut(line, "#")
		if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return fmt.Errorf("line %d is indented with a tab; YAML needs spaces", i+1)
		}
		if strings.HasPrefix(line, "```") {
			return fmt.Errorf("line %d is a Markdown fence; delete it", i+1)
		}
		if strings.Contains(line, "\u00a0") {
			return fmt.Errorf("line %d has a no-break space; YAML needs plain ones", i+1)
		}
	}
	return fmt.Errorf("not valid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's keys and values in the file's order, with aliases
// and << merges resolved. Each mapping and key is looked at once, so cycles and
// long chains of merges are harmless.
func (c configReader) entries(what string, node *yaml.Node) []entry {
	var kept []entry
	visited, taken := map[*yaml.Node]bool{}, map[string]bool{}
	var visit func(what string, node *yaml.Node)
	visit = func(what string, node *yaml.Node) {
		node = target(node)
		if isNull(node) || visited[node] {
			return
		}
		visited[node] = true
		// As in horovodrun, a mapping's own key wins over a merged one.
		own, merges := c.ownEntries(what, node)
		for _, e := range own {
			if !taken[e.key.Value] {
				taken[e.key.Value] = true
				kept = append(kept, e)
			}
		}
		for _, merge := range merges {
			if merge.Kind != yaml.SequenceNode {
				visit("<<", merge)
			} else if !visited[merge] {
				visited[merge] = true
				for _, item := range merge.Content {
					visit("<<", item)
				}
			}
		}
	}
	visit(what, node)
	slices.SortStableFunc(kept, func(a, b entry) int { return a.key.Line - b.key.Line })
	return kept
}

// ownEntries returns a mapping's own entries, and separately the values of its << keys. As in
// horovodrun, a key's last value wins.
func (c configReader) ownEntries(what string, node *yaml.Node) (own []entry, merges []*yaml.Node) {
	if node.Kind != yaml.MappingNode {
		c.failAt(node, what, fmt.Errorf(`want "key: value" lines, not %s`, describe(node)))
		return nil, nil
	}
	place := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := target(pair[0]), target(pair[1])
		if key.ShortTag() == "!!merge" {
			merges = append(merges, value)
		} else if len(key.Value) > maxKeyBytes {
			c.failAt(key, what, fmt.Errorf("a key is over the limit of %d bytes", maxKeyBytes))
		} else if i, seen := place[key.Value]; seen {
			c.warn("%s:%d: %s is overridden on line %d", c.path, own[i].key.Line, key.Value, key.Line)
			own[i] = entry{key, value}
		} else {
			place[key.Value] = len(own)
			own = append(own, entry{key, value})
		}
	}
	return own, merges
}

func (c configReader) readController(e entry) {
	backends := map[string]launcher.Backend{"gloo": launcher.Builtin, "mpi": launcher.MPI, "srun": launcher.Srun, "jsrun": launcher.Jsrun}
	backend, known := backends[strings.ToLower(e.value.Value)]
	switch {
	case c.options.Backend != "" || isNull(e.value) || e.value.ShortTag() == "!!str" && e.value.Value == "":
	case known:
		c.options.Backend = backend
	default:
		c.failAt(e.key, "controller", fmt.Errorf("want gloo, mpi, srun or jsrun, not %s", describe(e.value)))
	}
}

func (c configReader) readSection(section entry) {
	flags := c.sections[section.key.Value]
	entries := c.entries(section.key.Value, section.value)
	for _, e := range entries {
		f := flags[e.key.Value]
		if f == nil {
			c.warnUnknown(e, slices.Sorted(maps.Keys(flags)))
			continue
		}
		if _, overridden := c.tuning[f.setting.variable]; overridden || isNull(e.value) {
			continue
		}
		value, err := f.formatYAML(e.value)
		if err != nil {
			c.failAt(e.key, f.setting.key, err)
		}
		c.tuning[f.setting.variable] = value
	}
	// For horovodrun, any key in this section implies "enabled: true".
	if section.key.Value == "stall_check" && len(entries) > 0 && c.tuning[stallCheckVariable] == "" {
		c.tuning[stallCheckVariable] = "0"
	}
}

// formatYAML turns a value from the file into the variable's text. Unlike a
// flag's, a number keeps the type that it was written in.
func (f *flag) formatYAML(node *yaml.Node) (string, error) {
	k, tag := f.setting.kind, node.ShortTag()
	var x float64
	isNumber := (tag == "!!int" || tag == "!!float") && node.Decode(&x) == nil
	switch k {
	case setsOne, setsZero:
		on := x == 1
		// Decode accepts YAML 1.1's yes and off, even in quotes, so the style is checked as well.
		if isBool := node.Style == 0 && node.Decode(&on) == nil; !isBool && (!isNumber || x != 0 && x != 1) {
			return "", fmt.Errorf("want true or false, not %s", describe(node))
		}
		if on == (k == setsOne) {
			return "1", nil
		}
		return "0", nil
	case anyText:
		if f.choices != nil && !slices.Contains(f.choices, strings.ToUpper(node.Value)) {
			return "", fmt.Errorf("want %s, not %s", alternatives(f.choices), describe(node))
		}
		if node.Kind != yaml.ScalarNode || tag == "!!bool" || strings.ContainsRune(node.Value, 0) {
			return "", fmt.Errorf("want a file name, not %s", describe(node))
		}
		return node.Value, nil
	}
	scaled := x * float64(k.scale())
	switch {
	case !isNumber:
		return "", fmt.Errorf("want a number, not %s", describe(node))
	case k.checkRange(x) != nil:
		return "", k.checkRange(x)
	case k == wholeNumber && x != math.Trunc(x):
		return "", fmt.Errorf("want a whole number, not %v", x)
	case tag == "!!int":
		return strconv.FormatFloat(scaled, 'f', 0, 64), nil
	}
	return pythonFloat(scaled), nil
}

func (c configReader) warnUnknown(e entry, known []string) {
	if len(c.warnings) > maxMessages {
		return // guessing is slow, and the guess would not be shown
	}
	hint := ""
	if guess := nearest(e.key.Value, known); guess != "" {
		hint = "; did you mean " + guess + "?"
	}
	for _, section := range slices.Sorted(maps.Keys(c.sections)) {
		if c.sections[section][e.key.Value] != nil {
			hint = "; it belongs under " + section
		}
	}
	c.warn("%s:%d: ignoring unknown key %q%s", c.path, e.key.Line, e.key.Value, hint)
}

func (c configReader) failAt(node *yaml.Node, what string, err error) {
	c.fail(fmt.Errorf("%s:%d: %s: %w", c.path, node.Line, what, err))
}

func target(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a mapping"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		return fmt.Sprintf("the quoted text %.40q", node.Value)
	}
	return fmt.Sprintf("%.40q", node.Value)
}
