package main

import (
	"os"
	"strings"
	"unsafe"
)

// A secret is a variable's value on the command line: the last bytes of one
// argument, which is counted from the end.
type secret struct{ wordsAfter, length int }

func (r *request) conceal(assignment string, wordsAfter int) {
	_, value, _ := strings.Cut(assignment, "=")
	r.secrets = append(r.secrets, secret{wordsAfter, len(value)})
}

// copyArgs returns arguments that blankSecrets will leave intact.
func copyArgs() []string {
	args := make([]string, len(os.Args)-1)
	for i := range args {
		args[i] = strings.Clone(os.Args[i+1])
	}
	return args
}

// blankSecrets takes values out of process listings. The strings of os.Args
// point into the memory that the kernel shows to ps.
func blankSecrets(secrets []secret) {
	for _, s := range secrets {
		arg := os.Args[len(os.Args)-1-s.wordsAfter]
		memory := unsafe.Slice(unsafe.StringData(arg), len(arg))
		copy(memory[len(arg)-s.length:], strings.Repeat("*", s.length))
	}
}
