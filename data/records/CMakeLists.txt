target_sources(ebb_base PRIVATE
  compression.cpp csv.cpp csv_rows.cpp data_files.cpp json_records.cpp lone_object.cpp records.cpp
  saved_dataset.cpp text_stream.cpp without_arrow.cpp)

if(EBB_PARQUET)
  target_sources(ebb_base PRIVATE arrow_codecs.cpp arrow_ipc.cpp arrow_rows.cpp parquet.cpp)
  target_compile_definitions(ebb_base PUBLIC EBB_PARQUET)
  target_link_libraries(ebb_base PRIVATE ArrowParquet)
endif()
