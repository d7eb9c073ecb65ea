/* Each rank prints its view of the job and the sum of every rank's number plus
 * one. With arguments, the last rank misbehaves first:
 *
 *   abort CODE   calls MPI_Abort
 *   exit CODE    exits without MPI_Finalize
 *   hang 0       says so, and waits for a signal
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void linger(int sig) {
  (void)sig;
  for (;;) pause();
}

int main(int argc, char **argv) {
  int rank, size, local_rank, local_size, term, sum;
  char host[256];
  MPI_Comm local;

  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &local);
  MPI_Comm_rank(local, &local_rank);
  MPI_Comm_size(local, &local_size);

  /* MPICH over UCX may crash on losing a peer, and the tests want one failure. */
  if (argc == 3) signal(SIGSEGV, linger);
  if (argc == 3 && rank == size - 1) {
    if (strcmp(argv[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    if (strcmp(argv[1], "exit") == 0) exit(atoi(argv[2]));
    puts("hanging");
    fflush(stdout);
    pause();
  }

  term = rank + 1;
  MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  gethostname(host, sizeof host);
  printf("rank %d of %d, %d of %d on %s, sum %d\n", rank, size, local_rank, local_size, host, sum);
  MPI_Finalize();
  return 0;
}
