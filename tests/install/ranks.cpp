// Fails unless spool::mpi sees both of two ranks.

#include <spool/distributed/world.hpp>

int main() { return spool::distributed::world().size() == 2 ? 0 : 1; }
