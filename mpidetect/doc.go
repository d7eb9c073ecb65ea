// Package mpidetect owns what gorun knows of MPI implementations: which mpirun
// is installed (Detect), which MPI library a program uses (Inspect), which
// mpirun suits that library (Match), and each mpirun's command line.
//
// An implementation's quirks are in its own file, as one entry of dialects.
package mpidetect
