! Procedures whose arguments, by reference and by value, are known by construction.
module mesh
contains
  real(8) function refine(cells, level, weight, scale)
    real(8), intent(inout) :: cells(*)
    integer, intent(in) :: level
    real(8), intent(in) :: weight
    integer, value :: scale
    cells(level) = cells(level) + weight * scale
    refine = weight
  end function
end module

subroutine relax(rounds, total)
  integer, intent(in) :: rounds
  integer, intent(inout) :: total
  total = total + rounds * 1000
end subroutine

program functions
  use mesh
  real(8) :: cells(3) = 0, weights = 0
  integer :: total = 0
  do i = 1, 12
    weights = weights + refine(cells, mod(i, 3) + 1, 0.25d0, 2)
    call relax(i, total)
  end do
  if (sum(cells) /= 6 .or. weights /= 3 .or. total /= 78000) stop 1
end program
