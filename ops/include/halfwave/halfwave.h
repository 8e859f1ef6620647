// The whole C++ API.
#pragma once

#include <halfwave/fft.h>
#include <halfwave/functional.h>
#include <halfwave/nn.h>
#include <halfwave/sequences.h>
#include <halfwave/signals.h>
#include <halfwave/spectral_conv.h>
#include <halfwave/streaming.h>
