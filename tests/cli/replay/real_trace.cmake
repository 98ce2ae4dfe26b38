# Replays the Mooncake conversation trace with PROGRAM, POLICY and room for CAPACITY blocks, and
# expects from MIN_HITS to MAX_HITS hits, on NODES processes if that is set. With DISK, a new folder
# of DISK_SIZE, it also expects at most MAX_WRITES blocks to be written there. The trace is no part
# of the project: KVACTOR_TRACES names its folder.

set(trace "$ENV{KVACTOR_TRACES}/conversation_trace.jsonl")
if("$ENV{KVACTOR_TRACES}" STREQUAL "" OR NOT EXISTS "${trace}")
  message("Skipped: set KVACTOR_TRACES to a folder that has conversation_trace.jsonl")
  return()
endif()

if(NODES)
  set(nodes --nodes ${NODES})
endif()
if(DISK)
  file(REMOVE_RECURSE "${DISK}")
  set(disk --disk "${DISK}" --disk-size ${DISK_SIZE})
endif()
execute_process(
  COMMAND "${PROGRAM}" replay "${trace}" --block-bytes 4KiB --capacity-blocks ${CAPACITY}
          --policy ${POLICY} ${nodes} ${disk} --json
  OUTPUT_VARIABLE result COMMAND_ERROR_IS_FATAL ANY)
string(JSON blocks GET "${result}" blocks)
string(JSON hits GET "${result}" hit_blocks)
string(JSON wrong GET "${result}" wrong_blocks)

if(NOT blocks EQUAL 288500 OR NOT wrong EQUAL 0 OR hits LESS MIN_HITS OR hits GREATER MAX_HITS)
  message(FATAL_ERROR "Expected ${MIN_HITS} to ${MAX_HITS} hits of 288500, none wrong: ${result}")
endif()
if(DISK)
  file(REMOVE_RECURSE "${DISK}")
  string(JSON written GET "${result}" spills written)
  string(JSON rewritten GET "${result}" spills rewritten)
  math(EXPR writes "${written} + ${rewritten}")
  if(writes GREATER MAX_WRITES)
    message(FATAL_ERROR "Expected at most ${MAX_WRITES} writes: ${result}")
  endif()
endif()
message("${hits} hit blocks of ${blocks}")
