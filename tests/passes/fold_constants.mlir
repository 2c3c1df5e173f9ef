// RUN: corelane opt %s -p fold-constants,dead-code | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: coreai.constant dense<[2.000000e+00, 0x7F800000]>
// CHECK-NEXT: coreai.output
coreai.graph @chain() -> tensor<2xf32> {
  %0 = coreai.constant dense<[0.25, 0.0]> : tensor<2xf32>
  %1 = coreai.rsqrt %0 : tensor<2xf32> -> tensor<2xf32>
  %2 = coreai.abs %1 : tensor<2xf32> -> tensor<2xf32>
  coreai.output %2 : tensor<2xf32>
}

// CHECK-LABEL: @static_shape
// CHECK-NEXT: coreai.constant dense<[2, 3]> : tensor<2xui32>
coreai.graph @static_shape(%x: tensor<2x3xf32>) -> tensor<2xui32> {
  %0 = coreai.get_shape %x : tensor<2x3xf32> -> tensor<2xui32>
  coreai.output %0 : tensor<2xui32>
}

// CHECK-LABEL: @failure_is_left_for_run_time
// CHECK: broadcasting_divide
coreai.graph @failure_is_left_for_run_time() -> tensor<si32> {
  %0 = coreai.constant dense<0> : tensor<si32>
  %1 = coreai.decomposable.broadcasting_divide %0, %0 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  coreai.output %1 : tensor<si32>
}

// CHECK-LABEL: @large_results_are_not_stored
// CHECK: coreai.broadcast_to
coreai.graph @large_results_are_not_stored() -> tensor<100000xf32> {
  %0 = coreai.constant dense<1.0> : tensor<f32>
  %1 = coreai.constant dense<100000> : tensor<1xui32>
  %2 = coreai.broadcast_to %0, %1 : (tensor<f32>, tensor<1xui32>) -> tensor<100000xf32>
  coreai.output %2 : tensor<100000xf32>
}
