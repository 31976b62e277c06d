// This header has moved to trainer/run/run.h.
#pragma once

#include "trainer/loop.h"
#include "trainer/run/run.h"
#include "trainer/run_folder.h"
#include "trainer/watch/event_file.h"
