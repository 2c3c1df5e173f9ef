// RUN: corelane opt %s -p merge-writes,dead-code | filecheck %s

// x[1:2][:, 2:3] = u
// CHECK-LABEL: @other_axis
// CHECK-NOT: coreai.slice %
// CHECK-DAG: dense<[1, 2]>
// CHECK-DAG: dense<[2, 3]>
// CHECK: coreai.slice_update %arg0 with %arg1
// CHECK-NEXT: coreai.output
coreai.graph @other_axis(%x: tensor<4x4xf32>, %u: tensor<1x1xf32>) -> tensor<4x4xf32> {
  %one = coreai.constant dense<1> : tensor<2xsi32>
  %a = coreai.constant dense<[1, 0]> : tensor<2xsi32>
  %b = coreai.constant dense<[2, 4]> : tensor<2xsi32>
  %c = coreai.constant dense<[0, 2]> : tensor<2xsi32>
  %d = coreai.constant dense<[1, 3]> : tensor<2xsi32>
  %0 = coreai.slice %x, %a, %b, %one : (tensor<4x4xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) -> tensor<1x4xf32>
  %1 = coreai.slice_update %0 with %u at (%c, %d, %one) : (tensor<1x4xf32>, tensor<1x1xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) to tensor<1x4xf32>
  %2 = coreai.slice_update %x with %1 at (%a, %b, %one) : (tensor<4x4xf32>, tensor<1x4xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) to tensor<4x4xf32>
  coreai.output %2 : tensor<4x4xf32>
}

// The row goes back to another place than it came from.
// CHECK-LABEL: @moved
// CHECK-COUNT-2: coreai.slice_update
coreai.graph @moved(%x: tensor<4x4xf32>, %u: tensor<1x1xf32>) -> tensor<4x4xf32> {
  %one = coreai.constant dense<1> : tensor<2xsi32>
  %a = coreai.constant dense<[1, 0]> : tensor<2xsi32>
  %b = coreai.constant dense<[2, 4]> : tensor<2xsi32>
  %c = coreai.constant dense<[0, 2]> : tensor<2xsi32>
  %d = coreai.constant dense<[1, 3]> : tensor<2xsi32>
  %e = coreai.constant dense<[2, 0]> : tensor<2xsi32>
  %f = coreai.constant dense<[3, 4]> : tensor<2xsi32>
  %0 = coreai.slice %x, %a, %b, %one : (tensor<4x4xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) -> tensor<1x4xf32>
  %1 = coreai.slice_update %0 with %u at (%c, %d, %one) : (tensor<1x4xf32>, tensor<1x1xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) to tensor<1x4xf32>
  %2 = coreai.slice_update %x with %1 at (%e, %f, %one) : (tensor<4x4xf32>, tensor<1x4xf32>, tensor<2xsi32>, tensor<2xsi32>, tensor<2xsi32>) to tensor<4x4xf32>
  coreai.output %2 : tensor<4x4xf32>
}
