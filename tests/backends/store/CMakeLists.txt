kvactor_test(buckets
  SOURCES aws_files_test.cpp aws_keys_test.cpp fake_s3.cpp folder_test.cpp loopback_server.cpp
          s3_test.cpp
  LINK kvactor_buckets)
target_link_options(buckets_tests PRIVATE
                    LINKER:--wrap=fsync,--wrap=getaddrinfo,--wrap=linkat,--wrap=preadv)
