// The whole C++ API.
#pragma once

#include <halfwave/functional.h>
#include <halfwave/nn.h>
