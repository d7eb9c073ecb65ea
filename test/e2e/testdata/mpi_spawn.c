/* Spawns three copies of itself, each of which says where it runs. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  MPI_Comm other;
  char hosts[3][64] = {""};

  MPI_Init(&argc, &argv);
  MPI_Comm_get_parent(&other);
  if (other == MPI_COMM_NULL) {
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 3, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    for (int child = 0; child < 3; child++) MPI_Recv(hosts[child], 64, MPI_CHAR, child, 0, other, MPI_STATUS_IGNORE);
    printf("children on %s %s %s\n", hosts[0], hosts[1], hosts[2]);
  } else {
    gethostname(hosts[0], 63);
    MPI_Send(hosts[0], 64, MPI_CHAR, 0, 0, other);
  }
  MPI_Comm_disconnect(&other);
  MPI_Finalize();
  return 0;
}
