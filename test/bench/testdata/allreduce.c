// The least that makes every rank of an MPI job reach the others.
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int count = 1;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d ranks answered\n", count);
    return MPI_Finalize();
}
