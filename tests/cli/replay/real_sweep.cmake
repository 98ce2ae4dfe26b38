# Sweeps the Mooncake trace TRACE with PROGRAM, and expects `adaptive` to be at most 0.5 points below
# `lru` at every capacity, and the optimum to hit OPTIMUM blocks with room for 1,000. The traces are
# no part of the project: KVACTOR_TRACES names their folder.

set(trace "$ENV{KVACTOR_TRACES}/${TRACE}")
if("$ENV{KVACTOR_TRACES}" STREQUAL "" OR NOT EXISTS "${trace}")
  message("Skipped: set KVACTOR_TRACES to a folder that has ${TRACE}")
  return()
endif()

execute_process(
  COMMAND "${PROGRAM}" replay "${trace}" --sweep --json
          --capacities 100,200,500,1000,2000,3000,5000,10000,20000,30000,50000,100000
  OUTPUT_VARIABLE result COMMAND_ERROR_IS_FATAL ANY)
string(JSON blocks GET "${result}" blocks)
string(JSON rows LENGTH "${result}" rows)
math(EXPR last_row "${rows} - 1")

foreach(row RANGE ${last_row})
  string(JSON capacity GET "${result}" rows ${row} capacity_blocks)
  foreach(curve lru adaptive optimum)
    string(JSON ${curve} GET "${result}" rows ${row} hit_blocks ${curve})
  endforeach()
  set(figures "With ${capacity} blocks: lru ${lru}, adaptive ${adaptive}, optimum ${optimum}")
  math(EXPR least "${lru} - ${blocks} / 200")
  if(adaptive LESS least OR adaptive GREATER optimum
     OR (capacity EQUAL 1000 AND NOT optimum EQUAL OPTIMUM))
    message(FATAL_ERROR "${figures}")
  endif()
  message("${figures}")
endforeach()
