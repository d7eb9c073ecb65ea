#!/bin/sh
# Prints this rank's command line, environment and directory, byte for byte.
base64 -w0 /proc/$$/cmdline && echo
base64 -w0 /proc/$$/environ && echo
printf %s "$(pwd -P)" | base64 -w0 && echo
