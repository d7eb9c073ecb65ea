#!/bin/bash
# The ranks of the rows on restarts and resets. They start as few processes as
# they can, so that the time measured is the launcher's.

# Nobody writes to this FIFO but the benchmark, so read serves to wait.
exec 9<>/srv/shared/orders

# request METHOD KEY [BYTES] sets reply to the rendezvous's answer.
request() {
	local url=$HOROVOD_GLOO_RENDEZVOUS_ADDR:$HOROVOD_GLOO_RENDEZVOUS_PORT/$2
	local address=${url%%/*}
	exec 8<>"/dev/tcp/${address%:*}/${address#*:}"
	printf '%s /%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n' "$1" "${url#*/}" "${3:-0}" >&8
	[[ -z $3 ]] || head -c "$3" /dev/urandom >&8
	IFS= read -r -d '' reply <&8
	[[ $reply == 'HTTP/1.1 200 '* ]] || { echo "$1 $2: $reply" >&2 && exit 2; }
}

case $1 in
timed) # Whichever rank takes the order fails.
	trap 'echo "exited $GORUN_RESTART_COUNT $EPOCHREALTIME"' EXIT
	echo "started $GORUN_RESTART_COUNT $EPOCHREALTIME"
	read -r -N 1 -u 9
	exit 1
	;;
storing) # Rank 0 stores 4 MiB, and fails on an order.
	[[ $RANK == 0 ]] || exec sleep 86400
	request PUT global/ballast 4194304
	echo stored
	read -r -N 1 -u 9
	exit 1
	;;
elastic) # Each asks for a reset twice a second, until it is dismissed.
	echo joined
	until [[ $reply == *-1,-1,* ]]; do
		read -r -t 0.5 -u 9
		request GET "rank_and_size/$HOROVOD_HOSTNAME:$HOROVOD_LOCAL_RANK"
	done
	;;
esac
