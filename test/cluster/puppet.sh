#!/bin/sh
# A rank that does as a test tells it. It runs its arguments as a command,
# starts a daemon, says "ready", then runs each line that comes down its FIFO.
fifo=/srv/shared/puppet.$RANK
[ -p "$fifo" ] || mkfifo "$fifo"
exec 9<>"$fifo"
eval "$*"
# Its own session, no parent, no variables: only its ancestry ties it to the job.
env -i setsid sh -c 'sleep 86400 &' </dev/null >/dev/null 2>&1 9<&-
# dash leaves a trap pending if its signal comes just before read blocks.
env -i setsid sh -c 'while sleep 1; do echo; done &' </dev/null >&9 2>/dev/null
echo ready
while :; do
	read -r line <&9 && eval "$line"
done
