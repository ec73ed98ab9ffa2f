! Two ranks make calls of known sizes, through mpif.h, or with -DMODULE or -DF08 through a module.
program exchanges
#if defined(F08)
  use mpi_f08
  type(MPI_Comm) :: reversed
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
#else
#if defined(MODULE)
  use mpi
#else
  include 'mpif.h'
#endif
  integer :: reversed, requests(2), status(MPI_STATUS_SIZE)
#endif
  integer :: rank, error, which
  double precision :: sent(100), received(100)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, error)
  sent = 1
  call MPI_Irecv(received, 100, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 5, reversed, requests(2), error)
  call MPI_Isend(sent, 10 + rank, MPI_DOUBLE_PRECISION, rank, 5, reversed, requests(1), error)
  call MPI_Waitany(2, requests, which, status, error)
  call MPI_Waitany(2, requests, which, status, error)
  if (rank == 0) then
    call MPI_Send(sent, 1, MPI_DOUBLE_PRECISION, 1, 6, MPI_COMM_WORLD, error)
  else
    call MPI_Recv(received, 1, MPI_DOUBLE_PRECISION, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call sleep(1)
  end if
  call MPI_Allreduce(MPI_IN_PLACE, sent, 50, MPI_DOUBLE_PRECISION, MPI_SUM, reversed, error)
  call MPI_Comm_free(reversed, error)
  call MPI_Finalize(error)
end program
