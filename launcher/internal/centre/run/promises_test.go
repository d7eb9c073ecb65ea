package run

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"slices"
	"testing"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// checkVerdict holds the last verdict against what really happened, in every schedule.
func (w *world) checkVerdict(last *outcome.Attempt) {
	warning := w.config.Warning
	if e := last.Ending; e != nil {
		if e.Status == 0 {
			w.fault("the job ended as %q, with status 0", e.Kind)
		}
		if e.Kind == outcome.ForRequeue && (last.Warned == 0 || w.toldToEnd || warning.Requeues >= warning.MaxRequeues) {
			w.fault("the job is to be requeued, although it may not be")
		}
		return
	}
	switch {
	case w.warned && warning.MaxRequeues > 0:
		w.fault("status 0 for ranks that were told to save for a requeue")
	case w.cut || w.spoilt:
		w.fault("status 0, although output was lost or the job was overruled")
	case w.config.Elastic != nil:
		w.checkElasticSuccess()
	case len(w.round) < cmp.Or(w.config.ShrinkTo, w.config.NumProc):
		w.fault("status 0 from %d ranks", len(w.round))
	case slices.ContainsFunc(w.round, func(p *process) bool { return !p.succeeded }):
		w.fault("status 0, although a rank of the last attempt did not succeed")
	}
}

// checkElasticSuccess has Horovod's rule. Of the workers that had a rank after the last
// reset, one has succeeded, and each of the others has too or was waiting for another reset.
func (w *world) checkElasticSuccess() {
	if !slices.ContainsFunc(w.round, func(p *process) bool { return p.succeeded }) {
		w.fault("status 0, although no worker of the last round succeeded")
	}
	for _, p := range w.round {
		if !p.succeeded && !p.ready {
			w.fault("status 0, although worker %d of the last round did not succeed", p.ID)
		}
	}
}

// TestTheSimulationHasEveryInputAndOption fails when a type or a field is added that no
// schedule sets.
func TestTheSimulationHasEveryInputAndOption(t *testing.T) {
	set := map[string]bool{}
	for seed := range uint64(1500) {
		w := simulate(seed)
		noteFields(set, reflect.ValueOf(w.run.config), "Config")
		for _, e := range w.history {
			if in, ok := e.what.(input); ok {
				noteFields(set, reflect.ValueOf(in.Input), reflect.TypeOf(in.Input).Name())
			}
		}
	}
	file, err := parser.ParseFile(token.NewFileSet(), "inputs.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.TypeSpec); ok && !set[spec.Name.Name] && !slices.Contains([]string{"Input", "LastWords"}, spec.Name.Name) {
			t.Errorf("no schedule has the input %s", spec.Name.Name)
		}
	}
	for name, seen := range set {
		if !seen {
			t.Errorf("no schedule sets %s", name)
		}
	}
}

// noteFields records which of a struct's fields are set. It looks into those that group options.
func noteFields(set map[string]bool, v reflect.Value, name string) {
	set[name] = true
	for field, value := range v.Fields() {
		path := name + "." + field.Name
		set[path] = set[path] || !value.IsZero()
		inner := reflect.Indirect(value)
		if name == "Config" && inner.Kind() == reflect.Struct && !value.IsZero() {
			noteFields(set, inner, path)
		}
	}
}
